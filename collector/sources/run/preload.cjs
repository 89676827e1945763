// Starts the Node hook in each Node process of `quotamark run`. It is loaded with --require, as
// --import stops an old Node from starting, and changes how a new one loads the program.
if (parseInt(process.versions.node, 10) >= 20) {
  const hook = require("path").join(__dirname, "../../hook/quotamark-hook.mjs");
  const asCommonJs = require("fs")
    .readFileSync(hook, "utf8")
    .replace(/^import (.*) from (".*");$/gm, "const $1 = require($2);")
    .replace(/^export /gm, "")
    .replace("import.meta.url", "hookUrl");
  const start = require("vm").compileFunction(`"use strict";${asCommonJs}`, ["require", "hookUrl"], {
    filename: hook,
  });
  start(require, require("url").pathToFileURL(hook));
}
