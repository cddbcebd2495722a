// node-oidc-provider with its own defaults and login pages, and the clients and people of the tests.
// It prints its address, reads the clients as one line of JSON, prints "ready", and ends with its standard input.
import { once } from "node:events";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const { default: Provider } = await import(createRequire(`${process.cwd()}/`).resolve("oidc-provider"));
const GROUPS = { ada: ["admins"], bea: ["blue-leads"] };

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${server.address().port}`;
const input = createInterface({ input: process.stdin }).on("close", () => process.exit());
console.log(issuer);

const [clients] = await once(input, "line");
const provider = new Provider(issuer, {
  clients: JSON.parse(clients),
  claims: { email: ["email"], profile: ["groups"] },
  features: { jwtUserinfo: { enabled: true } },
  findAccount: (_, sub) => ({
    accountId: sub,
    claims: () => ({ sub, email: `${sub}@example.net`, groups: GROUPS[sub] }),
  }),
});
server.on("request", provider.callback());
console.log("ready");
