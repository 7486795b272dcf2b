// The persistent JavaScript interpreter behind run_code. It speaks as python.py does.
// Code runs as in a browser's console: it can await at the top level, and declare a name again.
const asyncHooks = require("async_hooks");
const fs = require("fs");
const inspector = require("inspector");
const Module = require("module");
const net = require("net");
const util = require("util");
const vm = require("vm");

const MAX_VALUE_CHARACTERS = 2 ** 18;
const folder = process.argv[2];
const home = process.cwd();
const session = new inspector.Session();
const loaded = new Map(); // The stamp of each required file.
const timers = new Map(); // Those that the running code has set.
let cwd = home;
let count = 0;
let fail = null;

function hide(name, value) {
  Object.defineProperty(globalThis, name, { value, configurable: true });
}

function syntaxError(source, filename) {
  try {
    new vm.Script(`(async () => {\n${source}\n})`, { filename, lineOffset: -1 });
  } catch (error) {
    return error;
  }
}

// The console has no import(), so a module's stands in. `enum` is a reserved word too: it breaks
// the code only where `import` was the keyword, and not part of a string or a property's name.
function withImports(source) {
  return source.replace(/(?<![\w$#])import(?=\s*\()/g, (word, at) =>
    syntaxError(`${source.slice(0, at)}enum${source.slice(at + word.length)}`) ? "$$load" : word,
  );
}

// The value that the inspector's description stands for.
function resolved({ objectId, unserializableValue, value }) {
  let found;
  hide("$$keep", (given) => (found = given));
  session.post("Runtime.evaluate", { expression: "$$keep" }, (_, { result }) =>
    session.post("Runtime.callFunctionOn", {
      objectId: result.objectId,
      functionDeclaration: "function (given) { this(given); }",
      arguments: [{ objectId, unserializableValue, value }],
    }),
  );
  return found;
}

function evaluate(source, name) {
  return new Promise((resolve, reject) => {
    const expression = `${source}\n//# sourceURL=${name}`;
    const request = { expression, replMode: true, awaitPromise: true, objectGroup: "code" };
    hide("$$start", () =>
      session.post("Runtime.evaluate", request, (failure, reply) => {
        if (failure) setImmediate(reject, failure); // After the interruption that caused it.
        else if (reply.exceptionDetails) reject(resolved(reply.exceptionDetails.exception));
        else resolve(resolved(reply.result));
      }),
    );
    vm.runInThisContext("$$start()", { breakOnSigint: true, filename: folder });
  });
}

// Only a function can return, and before Node 16 only a function can await.
function needsFunction(source) {
  if (parseInt(process.versions.node) < 16 && /\bawait\b/.test(source)) return true;
  try {
    new vm.Script(source.replace(/\bfor\s+await\b/g, "for").replace(/\bawait\b/g, "void"));
  } catch (error) {
    return error.message.startsWith("Illegal return");
  }
}

async function execute(given) {
  const name = `<code-${++count}>`;
  const mistake = syntaxError(given, name);
  if (mistake) throw mistake;
  const source = withImports(given);
  return evaluate(needsFunction(source) ? `(async () => {${source}\n})()` : source, name);
}

function describe(error) {
  if (!(error && typeof error.stack === "string")) return `Uncaught ${util.inspect(error)}`;
  const ours = (line) => /^\s+at /.test(line) && (line.includes(folder) || /node:|new Promise/.test(line));
  const text = error.stack.split("\n").filter((line) => !ours(line)).join("\n");
  if (!/^SyntaxError: Identifier .* already been declared/.test(text)) return text;
  return `${text}\nDeclare it with the same keyword as before, or use another name.`;
}

function stamp(path) {
  try {
    const { mtimeMs, size } = fs.statSync(path);
    return `${mtimeMs} ${size}`;
  } catch (error) {
    return null;
  }
}

function staleModules() {
  const isStale = (path) => loaded.has(path) && ![loaded.get(path), null].includes(stamp(path));
  return Object.keys(require.cache).filter(isStale);
}

function enterFolder() {
  try {
    process.chdir(cwd); // By name: the folder may have been made anew.
  } catch (error) {
    if (fs.existsSync(home)) process.chdir((cwd = home));
  }
}

async function answer() {
  const report = {};
  let result = "";
  enterFolder();
  try {
    await new Promise((resolve, reject) => {
      fail = reject;
      execute(fs.readFileSync(`${folder}/code`, "utf8"))
        .then((value) => {
          if (value !== undefined) report.value = util.inspect(value).slice(0, MAX_VALUE_CHARACTERS);
          setImmediate(resolve); // By then a rejection that nobody handles has surfaced.
        })
        .catch(reject);
    });
  } catch (error) {
    result = describe(error);
  }
  fail = null;
  // A promise cannot be cancelled, but code that waits for a timer can be kept from going on.
  if (fs.existsSync(`${folder}/interrupted`)) timers.forEach(clearTimeout);
  timers.clear();
  session.post("Runtime.releaseObjectGroup", { objectGroup: "code" });
  try {
    cwd = process.cwd();
  } catch (error) {} // The code has deleted it.
  fs.writeFileSync(`${folder}/report`, JSON.stringify({ ...report, stale_modules: staleModules() }));
  fs.writeFileSync(`${folder}/result.new`, result);
  fs.renameSync(`${folder}/result.new`, `${folder}/result`);
}

// Our folder was deleted, and another kernel has a new one.
function exitIfReplaced() {
  fs.readFile(`${folder}/pid`, "utf8", (error, pid) => {
    if (!error && Number(pid) !== process.pid) process.exit();
  });
}

const importer = new Module(`${home}/code.js`);
const withOptions = syntaxError("import('', {})") ? "name" : "name, options"; // From Node 16.
importer._compile(`module.exports = (${withOptions}) => import(${withOptions})`, importer.id);
hide("$$load", importer.exports);
globalThis.require = Module.createRequire(`${home}/`);

const load = Module.prototype.load;
Module.prototype.load = function (path) {
  loaded.set(path, stamp(path));
  return load.call(this, path);
};

asyncHooks
  .createHook({ init: (id, type, _, timer) => fail && type === "Timeout" && timers.set(id, timer) })
  .enable();
// All output must be in the pipes before the result is.
for (const stream of [process.stdout, process.stderr]) stream._handle.setBlocking(true);
process.on("SIGINT", () => fail && fail(new Error("Interrupted")));
process.on("uncaughtException", (error) => (fail ? fail(error) : console.error(error)));
session.connect();
setInterval(exitIfReplaced, 5000);

const requests = fs.openSync(`${folder}/requests`, "r+");
fs.unlinkSync(`${folder}/starting`);
new net.Socket({ fd: requests, readable: true, writable: false }).on("data", answer);
