// One call by fetch and one by http, traced as docs/sources.md says.
import { createRequire } from "node:module";
import { HttpInstrumentation } from "@opentelemetry/instrumentation-http";
import { UndiciInstrumentation } from "@opentelemetry/instrumentation-undici";
import { detectResources, envDetector } from "@opentelemetry/resources";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";

const isProtobuf = process.env.OTEL_EXPORTER_OTLP_TRACES_PROTOCOL === "http/protobuf";
const { OTLPTraceExporter } = await import(
  `@opentelemetry/exporter-trace-otlp-${isProtobuf ? "proto" : "http"}`
);
const provider = new NodeTracerProvider({
  resource: detectResources({ detectors: [envDetector] }),
  spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())],
});
provider.register();
const responseHeaders = [
  "retry-after",
  "x-ratelimit-limit",
  "x-ratelimit-remaining",
  "x-ratelimit-reset",
];
new HttpInstrumentation({ headersToSpanAttributes: { client: { responseHeaders } } });
new UndiciInstrumentation({ headersToSpanAttributes: { responseHeaders } });

const http = createRequire(import.meta.url)("http");
await (await fetch(process.argv[2])).text();
await new Promise((resolve) =>
  http.get(process.argv[2], (got) => got.resume().on("close", resolve)),
);
await provider.shutdown();
