// Prints the hook's lists, and what it would send of each exchange in its input.
import { readFileSync } from "node:fs";

const { Watch, describe, ...lists } = await import(process.argv[2]);
const flat = (headers) =>
  Object.entries(headers)
    .flat()
    .map((part) => Buffer.from(part).toString("latin1"));
const lines = JSON.parse(readFileSync(0)).map((seen) => {
  const watch = new Watch(seen.method, seen.url);
  watch.requestHeaders = flat(seen.request_headers);
  watch.requestBody.add(Buffer.from(seen.request_body, "base64"));
  if (seen.status) watch.respond(seen.status, flat(seen.response_headers));
  watch.responseBody.add(Buffer.from(seen.response_body, "base64"));
  return describe(watch);
});
console.log(
  JSON.stringify({ lists, lines }, (_, value) => (value instanceof RegExp ? value.source : value)),
);
