// The Node half of bridge.py, which describes the messages.

import { createInterface } from "node:readline";
import { connect, Refused } from "../../../gateway/handoff_gateway/js/client.js";

const objects = [{ connect }];
const sentFields = [];
const calls = new Map();
const aborters = new Map();
let callCount = 0;

function encode(value) {
  if (Array.isArray(value) || value instanceof Set) return [...value].map(encode);
  if (value instanceof Uint8Array) return { $bytes: [...value] };
  if (typeof value !== "object" || !value || value.constructor === Object) return value ?? null;
  if (!objects.includes(value)) objects.push(value);
  return { $object: objects.indexOf(value) };
}

function decode(_key, value) {
  if (value?.$object) return objects[value.$object];
  if (value?.$function) return (...args) => callPython(value.$function, args);
  if (value?.$iterator) return { [Symbol.asyncIterator]: () => ({ next: value.$iterator }) };
  return value;
}

function post(message) {
  const fields = {};
  for (let number = 1; number < objects.length; number++) {
    const own = Object.entries(objects[number]).map(([name, value]) => [name, encode(value)]);
    if (JSON.stringify(own) !== sentFields[number]) fields[number] = own;
    sentFields[number] = JSON.stringify(own);
  }
  console.log(JSON.stringify({ ...message, fields }));
}

function callPython(target, args) {
  return new Promise((resolve, reject) => {
    calls.set(++callCount, { resolve, reject });
    post({ id: callCount, target, args: encode(args) });
  });
}

async function answer({ id, target, method, args, abortable }) {
  try {
    if (abortable) {
      aborters.set(id, new AbortController());
      args.at(-1).signal = aborters.get(id).signal;
    }
    const name = method === "iterate" ? Symbol.asyncIterator : method;
    const value = await objects[target][name](...args);
    post({ id, value: encode(method === "next" ? [value.done, value.value] : value) });
  } catch (error) {
    post({ id, error: { ...error, name: error.name, message: error.message } });
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  const message = JSON.parse(line, decode);
  if (message.method) answer(message);
  else if (message.abort) aborters.get(message.abort)?.abort();
  else if (message.error) calls.get(message.id).reject(errorOf(message.error));
  else calls.get(message.id).resolve(message.value);
}

function errorOf({ name, message, refusal }) {
  return refusal ? new Refused(refusal) : Object.assign(new Error(message), { name });
}
