// Coupons under a lock in Redis. All requests share one ioredis connection.
const http = require("node:http");
const Redis = require("ioredis");
const { Pool } = require("pg");

const redis = new Redis(process.env.REDIS_URL);
const db = new Pool({ connectionString: process.env.DATABASE_URL });

const ways = {
  async looks() {
    if (await redis.get("lock")) return false;
    return redis.set("lock", 1, "EX", 30);
  },
  takes: () => redis.set("lock", 1, "EX", 30, "NX"),
};

async function redeem(lock) {
  if (!(await lock())) return 409;
  await db.query("INSERT INTO redemptions VALUES (1)");
  return 200;
}

http
  .createServer(async (request, response) => {
    const lock = ways[request.url.slice(1)];
    response.statusCode = lock ? await redeem(lock).catch(() => 500) : 200;
    response.end();
  })
  .listen(process.env.PORT, "127.0.0.1");
