// Prints, as JSON, the header that GitHub's own package signs a body with.
// Usage: sign_push.cjs SECRET BODY

const { join } = require("node:path");

const [secret, body] = process.argv.slice(2);

// The package is an ES module, and `import` does not search NODE_PATH.
const directory = join(process.env.NODE_PATH, "@octokit/webhooks-methods");
import(join(directory, "dist-node/index.js")).then(async ({ sign }) => {
  console.log(JSON.stringify({ "X-Hub-Signature-256": await sign(secret, body) }));
});
