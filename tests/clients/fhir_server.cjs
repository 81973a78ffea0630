// Medplum's in-memory FHIR server, which here also writes an outbox row for each change.
// node fhir_server.cjs DATABASE_URL prints its port, and ends when its input does.
//
// A request with the header x-user is a person's. The others are feedweir's: they are logged, and
// suffer the faults that PUT /faults sets.
const { getStatus } = require("@medplum/core");
const { FhirRouter, MemoryRepository } = require("@medplum/fhir-router");
const { Pool } = require("pg");
const { createServer } = require("node:http");
const { json } = require("node:stream/consumers");
const { setTimeout } = require("node:timers/promises");

const [router, repository, database] = [new FhirRouter(), new MemoryRepository(), new Pool({ connectionString: process.argv[2] })];
const find = (path) => repository.readReference({ reference: path }).catch(() => undefined);
const log = [];
let faults = {};
let writes = 0;
let queue = Promise.resolve();

async function handle({ method, headers }, path, body) {
  const [before, patient] = [await find(path), body?.subject && (await find(body.subject.reference))];
  if (body?.subject && !patient) {
    return [422, { resourceType: "OperationOutcome", issue: [{ diagnostics: `${body.subject.reference} is unknown` }] }];
  }
  // As real servers do, it adds to what it is sent.
  body &&= { language: faults.language, ...body, text: { div: `${Math.random()}` } };
  const [outcome, result] = await router.handleRequest({ method, url: path, pathname: "", body, params: {}, query: {}, headers }, repository);
  if (method !== "GET" && getStatus(outcome) < 300) {
    const [kind, id] = path.split("/");
    const record = body ?? before;
    const owner = record.subject ? await find(record.subject.reference) : record;
    await database.query("insert into feedweir_outbox (kind, action, uuid, subject, attributes) values ($1, $2, $3, $4, $5)", [
      kind, !body ? "DELETED" : before ? "UPDATED" : "CREATED", id, owner?.id, { catchment: owner?.address?.[0].state },
    ]);
  }
  return [getStatus(outcome), result ?? outcome];
}

const server = createServer(async (request, response) => {
  const body = request.method === "PUT" ? await json(request).catch(() => ({})) : undefined;
  const path = request.url.replace("/fhir/", "");
  const own = request.headers["x-user"] ? {} : faults;
  let [status, reply] = [own.proxy ? 404 : own.refuse?.[path.split("/")[0]], {}];
  if (own.invalid && body?.resourceType === own.invalid) {
    [status, reply] = [412, { resourceType: "OperationOutcome", issue: [{ severity: "error", diagnostics: "status is required" }] }];
  }
  if (request.url === "/faults") {
    [status, reply, faults] = [200, log, body ?? faults];
  } else if (!status) {
    await setTimeout(own.delay ?? 0);
    [status, reply] = await (queue = queue.then(() => handle(request, path, body)));
  }
  if (!request.headers["x-user"]) {
    log.push(`${request.method} ${path}${request.headers["if-match"] ? " if-match" : ""}`);
  }
  if (own.lose && request.method !== "GET" && ++writes % own.lose === 0) {
    return request.socket.destroy();
  }
  if (own.proxy && request.url !== "/faults") {
    return response.writeHead(404, { "content-type": own.proxy.type }).end(own.proxy.body);
  }
  response.writeHead(status, { "content-type": "application/fhir+json" }).end(JSON.stringify(reply));
});
server.keepAliveTimeout = 0;
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
process.stdin.on("end", () => process.exit()).resume();
