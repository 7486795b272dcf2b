// Runs in the service's interpreter, once for each request. Its records are lines that start
// with the token. Without code, it only reports on the interpreter.
({ token, code, seconds }) => {
  let vm = null;
  try {
    vm = require("vm");
    globalThis.require ??= require;
  } catch {} // Google does not say which runtime this is.
  globalThis.__sandplug__ ??= token;
  console.log(token + JSON.stringify({ epoch: globalThis.__sandplug__, interrupts: !!vm }));
  if (code === undefined) return;

  const timeout = Math.ceil(seconds * 1000);
  const late = { code: "ERR_SCRIPT_EXECUTION_TIMEOUT" };
  const report = (error) => {
    const timed_out = error?.code === late.code;
    const lines = String(error?.stack ?? `Uncaught ${JSON.stringify(error)}`).split("\n");
    const theirs = lines.filter((line) => !/^\s+at /.test(line) || line.includes("<code>"));
    const text = timed_out ? "" : theirs.join("\n").slice(0, 100000);
    console.error(token + JSON.stringify({ error: text, timed_out }));
  };
  const compile = (source) => new vm.Script(source, { filename: "<code>" });
  let result, timer;
  try {
    let script;
    try {
      script = compile(code);
    } catch (error) {
      if (!/\bawait\b/.test(code)) throw error;
      script = compile(`(async () => {${code}\n})()`);
    }
    result = script.runInThisContext({ timeout });
  } catch (error) {
    return report(error);
  }
  const show = (value) => {
    if (value === undefined) return;
    console.log(token + JSON.stringify({ value: require("util").inspect(value).slice(0, 100000) }));
  };
  if (!(result instanceof Promise)) return show(result);
  const limit = new Promise((_, reject) => (timer = setTimeout(reject, timeout, late)));
  return Promise.race([result, limit]).then(show, report).finally(() => clearTimeout(timer));
}
