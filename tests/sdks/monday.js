import { ApiClient } from "@mondaydotcomorg/api";

const client = new ApiClient({ token: "test", endpoint: process.argv[2] });
const { boards } = await client.request(
  "query FirstItems { boards(ids: 1) { items_page { cursor items { id url } } } }",
);
let page = boards[0].items_page;
const items = [...page.items];
while (page.cursor) {
  ({ next_items_page: page } = await client.request(
    "query NextItems($cursor: String!) { next_items_page(cursor: $cursor) { cursor items { id url } } }",
    { cursor: page.cursor },
  ));
  items.push(...page.items);
}
const refusal = await client
  .request("query Costly { boards { id } }")
  .catch((error) => error.response.errors[0].extensions.code);

console.log(JSON.stringify({ items: items.map((item) => item.id), refusal }));
