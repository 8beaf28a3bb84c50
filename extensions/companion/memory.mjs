/**
 * A value that lasts as long as the agent's process. A reload runs our modules again, and keeps the agent's work.
 * @template T @param {string} name @param {T} initial @returns {T}
 */
export function remembered(name, initial) {
  const key = Symbol.for(`backroom.${name}`);
  if (!(key in globalThis)) Reflect.set(globalThis, key, initial);
  return Reflect.get(globalThis, key);
}
