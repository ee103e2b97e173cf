// For each URL on standard input, runs one scenario and prints what it saw.
const readline = require("node:readline");
const { Client } = require("pg");

async function scenario(connectionString) {
  const client = new Client({ connectionString });
  const seen = [];
  client.on("notice", (notice) => seen.push(notice.message));
  await client.connect();
  for (const query of [
    { text: "INSERT INTO t VALUES ($1) RETURNING n", values: [1], name: "add" },
    "INSERT INTO t VALUES (2); SELECT max(n) AS n FROM t",
    "INSERT INTO late VALUES (1), (1)",
    { text: "SELECT n FROM t ORDER BY n", rows: 1 },
  ]) {
    const rows = (results) => [results].flat().flatMap((result) => result.rows.map((row) => row.n));
    seen.push(await client.query(query).then(rows, (error) => error.code));
  }
  await client.end();
  return seen;
}

readline.createInterface({ input: process.stdin }).on("line", async (url) => {
  console.log(JSON.stringify(await scenario(url)));
});
