// Runs the WebAssembly build of Perfetto's trace processor, from the folder given, between standard input and output.
const { readFileSync } = require("fs");
const { runInNewContext } = require("vm");

const asset = (name) => readFileSync(`${process.argv[2]}/${name}`);

class XMLHttpRequest {
  open(method, name) {
    this.response = asset(name);
  }
  send() {}
}

// It expects to be a browser's worker.
const scope = { XMLHttpRequest, WorkerGlobalScope: true, location: { href: "file:///" } };
Object.assign(scope, { self: scope, console, crypto, performance, setTimeout, clearTimeout });
Object.assign(scope, { URL, TextDecoder, TextEncoder, Uint8Array });
runInNewContext(asset("engine_bundle.js").toString(), scope);

const channel = { postMessage: (reply) => process.stdout.write(Buffer.from(reply)) };
scope.onmessage({ data: channel });
setTimeout(() => channel.onmessage({ data: readFileSync(0) }));
