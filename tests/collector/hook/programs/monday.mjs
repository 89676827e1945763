import { ApiClient } from "@mondaydotcomorg/api";

const client = new ApiClient({ token: "token-a", endpoint: process.argv[2] });
for (let n = 0; n < 3; n++) {
  const asked = client.request("query Boards($id: [ID!]) { boards(ids: $id) { id } }", { id: [1] });
  console.log(
    await asked.then(
      () => "ok",
      (error) => error.response.errors[0].extensions.code,
    ),
  );
}
