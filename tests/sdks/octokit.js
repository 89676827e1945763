import { Octokit } from "@octokit/rest";

const octokit = new Octokit({ auth: "ghp_test", baseUrl: process.argv[2] });
const issues = await octokit.paginate(octokit.rest.issues.listForRepo, { owner: "o", repo: "r" });
const comments = await octokit.request(issues[0].comments_url);
const moved = await octokit.rest.repos.get({ owner: "o", repo: "old" });
const { viewer } = await octokit.graphql("query Me { viewer { login } }");

console.log(
  JSON.stringify({
    issues: issues.map((issue) => issue.number),
    comments: comments.data,
    moved: moved.data.name,
    login: viewer.login,
  }),
);
