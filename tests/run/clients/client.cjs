// Calls a stand-in with fetch, with https, and with https through the proxy as an agent would.
const http = require("http");
const https = require("https");
const tls = require("tls");

const url = new URL(process.argv[2]);
const proxy = new URL(process.env.HTTPS_PROXY);
fetch(`${url}-fetch`).then((answer) => answer.text());
https.get(`${url}-https`, (answer) => answer.resume());
http
  .request({ host: proxy.hostname, port: proxy.port, method: "CONNECT", path: url.host })
  .on("connect", (_, socket) => {
    const createConnection = () => tls.connect({ socket, host: url.hostname });
    https.get(`${url}-agent`, { createConnection }, (answer) => answer.resume());
  })
  .end();
