// Prints the types of the API, as a running server describes it.

import openapiTS, { astToString } from "openapi-typescript";
import { start } from "./server.js";

const server = await start();
try {
  console.log(astToString(await openapiTS(await server.api("GET /openapi.json"))));
} finally {
  await server.stop();
}
