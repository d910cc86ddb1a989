// npm's oidc-provider on loopback. Whoever the cookie `account` names is signed in without a form.
import { createServer } from "node:http";
import { createRequire } from "node:module";

const { modules, port, key, callback, secret } = JSON.parse(process.env.SETTINGS);
const { default: Provider } = await import(createRequire(`${modules}/`).resolve("oidc-provider"));
const accounts = new Map();

const provider = new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys: [key] },
  pkce: { required: () => true },
  claims: { email: ["email", "email_verified"], groups: ["groups"] },
  findAccount: (_, accountId) => ({ accountId, claims: () => accounts.get(accountId) }),
  clients: [
    { client_id: "opscli", client_secret: secret, redirect_uris: [callback] },
    {
      client_id: "ci", client_secret: secret,
      grant_types: ["client_credentials"], redirect_uris: [], response_types: [],
    },
  ],
  features: {
    devInteractions: { enabled: false },
    clientCredentials: { enabled: true },
    resourceIndicators: {
      getResourceServerInfo: (_, audience) => ({ scope: "", audience, accessTokenFormat: "jwt" }),
    },
  },
  extraTokenClaims: ({ oidc }) => ({ repository: "acme/shop", ref: oidc.body?.ref }),
});

async function signIn(request, response) {
  const claims = JSON.parse(decodeURIComponent(request.headers.cookie.match(/account=([^;]*)/)[1]));
  accounts.set(claims.sub, claims);
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId: claims.sub, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  const result = { login: { accountId: claims.sub }, consent: { grantId: await grant.save() } };
  await provider.interactionFinished(request, response, result);
}

const rest = provider.callback();
createServer((request, response) =>
  (request.url.startsWith("/interaction/") ? signIn : rest)(request, response),
).listen(port, "127.0.0.1");
