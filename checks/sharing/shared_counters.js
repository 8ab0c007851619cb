// Two workers each count in an element of one SharedArrayBuffer. The argument is the distance between their indices:
// 1 puts both counters in one cache line, 16 gives each a line of its own, and 0 makes them one counter.
const { Worker, isMainThread, workerData } = require("node:worker_threads");

function countHits(counters, index) {
  for (let turn = 0; turn < 100_000; turn++) Atomics.add(counters, index, 1);
}

if (isMainThread) {
  const spacing = Number(process.argv[2]);
  const buffer = new SharedArrayBuffer(1024);
  const end = Date.now() + 1200;
  for (const worker of [0, 1]) new Worker(__filename, { workerData: { buffer, index: worker * spacing, end } });
} else {
  const counters = new Int32Array(workerData.buffer);
  while (Date.now() < workerData.end) countHits(counters, workerData.index);
}
