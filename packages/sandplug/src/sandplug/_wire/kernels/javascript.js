// The persistent JavaScript interpreter behind run_code. It speaks as python.py does.
const fs = require("fs");
const net = require("net");
const vm = require("vm");

const folder = process.argv[2];
let count = 0;
let fail = null;

globalThis.require = require("module").createRequire(`${process.cwd()}/`);
process.on("SIGINT", () => fail && fail(new Error("Interrupted")));
process.on("uncaughtException", (error) => (fail ? fail(error) : console.error(error)));

function compile(source) {
  const options = { filename: `<code ${++count}>` };
  try {
    return new vm.Script(source, options);
  } catch (error) {
    // Only a function can await. What is declared inside it does not last.
    if (!/\bawait\b/.test(source)) throw error;
    return new vm.Script(`(async () => {${source}\n})()`, options);
  }
}

function describe(error) {
  if (!(error && typeof error.stack === "string")) return `Uncaught ${require("util").inspect(error)}`;
  const ours = (line) => /^\s+at /.test(line) && (line.includes(folder) || line.includes("node:"));
  return error.stack.split("\n").filter((line) => !ours(line)).join("\n");
}

async function run() {
  let result = "";
  try {
    await new Promise((resolve, reject) => {
      fail = reject;
      const script = compile(fs.readFileSync(`${folder}/code`, "utf8"));
      Promise.resolve(script.runInThisContext({ breakOnSigint: true })).then(
        () => setImmediate(resolve), // By then a rejection that nobody handles has surfaced.
        reject,
      );
    });
  } catch (error) {
    result = describe(error);
  }
  fail = null;
  fs.writeFileSync(`${folder}/result.new`, result);
  fs.renameSync(`${folder}/result.new`, `${folder}/result`);
}

const requests = fs.openSync(`${folder}/requests`, "r+");
new net.Socket({ fd: requests, readable: true, writable: false }).on("data", run);
