// Makes the calls on each line of its input with fetch or http, and prints what came of them.
import http from "node:http";
import { createInterface } from "node:readline";
import { gunzipSync } from "node:zlib";

async function read(body, firstLine) {
  const chunks = [];
  for await (const chunk of body ?? []) {
    chunks.push(chunk);
    if (firstLine) return Buffer.from(Buffer.from(chunk).toString().split("\n")[0]);
  }
  return Buffer.concat(chunks);
}

async function withFetch({ url, method, headers, body, timeout = 15, first_line }) {
  const got = await fetch(url, {
    method,
    headers,
    body,
    signal: AbortSignal.timeout(timeout * 1000),
  });
  return [got.status, String(await read(got.body, first_line))];
}

async function withHttp(call) {
  const { url, method, headers, body, timeout = 15, first_line } = call;
  const request = http.request(url, { method, headers, timeout: timeout * 1000 });
  request.on("timeout", () => request.destroy());
  const got = await new Promise((resolve, reject) =>
    request.on("response", resolve).on("error", reject).end(body),
  );
  const bytes = await read(got, first_line);
  if (got.headers.location) return withHttp({ ...call, url: new URL(got.headers.location, url) });
  return [got.statusCode, String(got.headers["content-encoding"] ? gunzipSync(bytes) : bytes)];
}

const send = process.argv[2] === "fetch" ? withFetch : withHttp;
for await (const line of createInterface(process.stdin)) {
  const results = [];
  for (const call of JSON.parse(line))
    results.push(await send(call).catch((error) => [null, error.name]));
  console.log(JSON.stringify(results));
}
