"""The Lua that makes a write atomic, and the commands that run it.

Redis does not roll a script back, so each makes all its checks before its first write. The `#!lua`
line has the server refuse a whole script when it is out of memory, read-only or unable to save.
Scripts are sent in full each time: they are short, and a restarted server then needs no retry.
"""

from collections.abc import Sequence
from typing import NamedTuple

from handoff_gateway.store.contract import Append
from handoff_gateway.store.redis.address import Keys, entry_id
from handoff_gateway.store.redis.pipeline import Argument

SCHEMA_VERSION = 1

# KEYS[1] is the meta hash, and ARGV[1] the schema that the caller writes. A server that came back
# empty has none; one that has another was upgraded, or is being imported into.
_PRELUDE = """
local schema = redis.call('HGET', KEYS[1], 'schema')
if schema and schema ~= ARGV[1] then
  return redis.error_reply('ERR the schema of the store has changed to ' .. schema)
end
local function count_write()
  if not schema then redis.call('HSET', KEYS[1], 'schema', ARGV[1]) end
  redis.call('HINCRBY', KEYS[1], 'writes', 1)
end
local function add_entry(log, id, data)
  local reply = redis.pcall('XADD', log, id, 'data', data)
  if type(reply) ~= 'table' then return true end
  if not string.find(reply.err, 'equal or smaller', 1, true) then error(reply) end
  return false
end
"""

# Each further key is a step, with three arguments. Returns the number of a failed check, or 0.
_STEPS = """
local checks, writes = {}, {}
function checks.expect(key, field, number)
  return (redis.call('HGET', key, field) or '0') == number
end
function checks.room(key, member, limit)
  return redis.call('ZCARD', key) < tonumber(limit) or redis.call('ZSCORE', key, member)
end
function writes.put(key, data)
  redis.call('HINCRBY', key, 'version', 1)
  redis.call('HSET', key, 'data', data)
end
function writes.set(key, field, value) redis.call('HSET', key, field, value) end
function writes.unset(key, field) redis.call('HDEL', key, field) end
function writes.delete(key) redis.call('UNLINK', key) end
function writes.add(key, member) redis.call('ZADD', key, 0, member) end
function writes.remove(key, member) redis.call('ZREM', key, member) end
function writes.notify(_, channel, message) redis.pcall('PUBLISH', channel, message) end
writes.entry = add_entry
local is_writer
function writes.fence(key, log, writer) is_writer = redis.call('HGET', key, log) == writer end
function writes.append(key, id, data) if is_writer then add_entry(key, id, data) end end

for i = 2, #KEYS do
  local check = checks[ARGV[3 * i - 4]]
  if check and not check(KEYS[i], ARGV[3 * i - 3], ARGV[3 * i - 2]) then return i - 1 end
end
count_write()
for i = 2, #KEYS do
  local write = writes[ARGV[3 * i - 4]]
  if write then write(KEYS[i], ARGV[3 * i - 3], ARGV[3 * i - 2]) end
end
return 0
"""

# KEYS[2] is the writers hash; each further key is a log, with its writer, id and data.
_APPEND = """
local channel, header, prefix = ARGV[2], ARGV[3], ARGV[4]
local fenced, grown = {}, {}
count_write()
for i = 3, #KEYS do
  local log = string.sub(KEYS[i], #prefix + 1)
  if redis.call('HGET', KEYS[2], log) ~= ARGV[3 * i - 4] then
    fenced[#fenced + 1] = log
  elseif add_entry(KEYS[i], ARGV[3 * i - 3], ARGV[3 * i - 2]) then
    grown[#grown + 1] = log
  end
end
if #grown > 0 then redis.pcall('PUBLISH', channel, header .. cmsgpack.pack(grown)) end
return fenced
"""

_EACH = """#!lua flags=no-writes
local replies = {}
for i, key in ipairs(KEYS) do replies[i] = redis.call(ARGV[1], key, unpack(ARGV, 2)) end
return replies
"""

_GROWING = f"#!lua{_PRELUDE}{_STEPS}".encode()
# A server that is out of memory must still let retention free some.
_SHRINKING = f"#!lua flags=allow-oom{_PRELUDE}{_STEPS}".encode()
_GROWING_ACTIONS = frozenset({"put", "set", "add", "entry", "append"})
_APPENDING = f"#!lua{_PRELUDE}{_APPEND}".encode()


class Step(NamedTuple):
    """A call to one of the `checks` or `writes` of the script above."""

    action: str
    key: str
    first: Argument = b""
    second: Argument = b""


def apply(keys: Keys, steps: Sequence[Step], schema: Argument = SCHEMA_VERSION) -> list[Argument]:
    grows = any(step.action in _GROWING_ACTIONS for step in steps)
    command: list[Argument] = ["EVAL", _GROWING if grows else _SHRINKING, 1 + len(steps)]
    command += keys.meta, *(step.key for step in steps), schema
    for step in steps:
        command += step.action, step.first, step.second
    return command


def append(keys: Keys, appends: Sequence[Append], notice_header: bytes) -> list[Argument]:
    command: list[Argument] = ["EVAL", _APPENDING, 2 + len(appends), keys.meta, keys.writers]
    command += [keys.logs + entry.log for entry in appends]
    command += SCHEMA_VERSION, keys.channel, notice_header, keys.logs
    for entry in appends:
        command += entry.writer, entry_id(entry.position), entry.data
    return command


def each(prefix: str, names: Sequence[str], *command: Argument) -> list[Argument]:
    """Run one reading command on several keys, at one moment."""
    return ["EVAL", _EACH, len(names), *(prefix + name for name in names), *command]
