"""The Lua scripts that make each Redis operation atomic. `docs/storage.md` lists the keys.

Every script is given the prefix and then its own arguments. Numbers of 64 bits stay text.
"""

from typing import Final

# A thread's own keys expire together. Its entries in the shared indexes cannot, so `catalog`
# remembers what they are, and `forget` removes them once the thread is gone.
_SHARED: Final = """
local prefix = ARGV[1]
local catalog, expiry, runs = prefix .. 'catalog', prefix .. 'expiry', prefix .. 'runs'

local function own_keys(thread, key)
    local filed = prefix .. key
    return {prefix .. 'head:' .. thread, filed .. ':data', filed .. ':rows', filed .. ':tasks'}
end

local function entry(thread)
    local found = redis.call('HGET', catalog, thread)
    return found and cmsgpack.unpack(found)
end

local function forget(thread)
    local known = entry(thread)
    if not known then return end
    local key, position, status = unpack(known)
    for _, run in ipairs(redis.call('SMEMBERS', prefix .. key .. ':runs')) do
        redis.call('ZREM', runs, run)
    end
    redis.call('UNLINK', prefix .. key .. ':runs', unpack(own_keys(thread, key)))
    redis.call('ZREM', prefix .. 'threads', position)
    redis.call('ZREM', prefix .. 'threads:' .. status, position)
    redis.call('ZREM', expiry, thread)
    redis.call('HDEL', catalog, thread)
end

local function now()
    local time = redis.call('TIME')
    return time[1] * 1000 + math.floor(time[2] / 1000)
end

local function expire(thread, key, lifetime)
    local at = string.format('%.0f', now() + lifetime)
    for _, name in ipairs(own_keys(thread, key)) do redis.call('PEXPIREAT', name, at) end
    redis.call('ZADD', expiry, at, thread)
end
"""

COMMIT: Final = f"""{_SHARED}
local thread, old_stamp, old_updated, lifetime, key, stamp, updated, position, status, encoded,
    row_count, segment_count = unpack(ARGV, 2, 13)
local head, data, rows, tasks = unpack(own_keys(thread, key))
local stored = redis.call('HMGET', head, 'stamp', 'updated')
if (stored[1] or '') ~= old_stamp or (old_updated ~= '' and stored[2] ~= old_updated) then
    return 0
end

-- Redis refuses a script for want of memory only at its first write, and only if that adds data.
redis.call('HSET', head, 'stamp', stamp)
local known = entry(thread)
if not known or known[1] ~= key then
    forget(thread)
    known = nil
    for _, gone in ipairs(redis.call('ZRANGEBYSCORE', expiry, 0, now() - 1, 'LIMIT', 0, 8)) do
        if redis.call('EXISTS', prefix .. 'head:' .. gone) == 0 then forget(gone) end
    end
    redis.call('ZADD', prefix .. 'threads', 0, position)
end
if not known or known[3] ~= status then
    if known then redis.call('ZREM', prefix .. 'threads:' .. known[3], position) end
    redis.call('ZADD', prefix .. 'threads:' .. status, 0, position)
    redis.call('HSET', catalog, thread, cmsgpack.pack({{key, position, status}}))
end
redis.call('HSET', head, 'stamp', stamp, 'updated', updated, 'key', key, 'head', encoded)

local segments_from = 14 + 2 * row_count
local runs_from = segments_from + 2 * segment_count
for i = 14, runs_from - 1, 2 do
    redis.call('HSET', data, ARGV[i], ARGV[i + 1])
    if i < segments_from then
        redis.call('ZADD', ARGV[i]:byte(-1) == 0 and rows or tasks, 0, ARGV[i])
    end
end
for i = runs_from, #ARGV do
    redis.call('ZADD', runs, 0, ARGV[i])
    redis.call('SADD', prefix .. key .. ':runs', ARGV[i])
end

if lifetime ~= '0' then
    expire(thread, key, lifetime)
elseif redis.call('ZREM', expiry, thread) == 1 then
    for _, name in ipairs(own_keys(thread, key)) do redis.call('PERSIST', name) end
end
return 1
"""

DELETE: Final = f"{_SHARED} forget(ARGV[2])"

HEAD_RENEWED: Final = f"""{_SHARED}
local found = redis.call('HMGET', prefix .. 'head:' .. ARGV[2], 'key', 'head')
if found[1] then expire(ARGV[2], found[1], ARGV[3]) end
return found[2]
"""

# Names and bodies, in turn, of the rows in a range of one of a thread's two sorted sets.
ROWS: Final = """
local filed, found = ARGV[1] .. ARGV[2], {}
local names = redis.call('ZREVRANGEBYLEX', filed .. ARGV[3], ARGV[4], ARGV[5], 'LIMIT', 0, ARGV[6])
for i, name in ipairs(names) do
    found[2 * i - 1], found[2 * i] = name, redis.call('HGET', filed .. ':data', name) or ''
end
return found
"""

# The name of each namespace's last checkpoint.
NAMESPACES: Final = """
local rows, found, below = ARGV[1] .. ARGV[2] .. ':rows', {}, '+'
while true do
    local name = redis.call('ZREVRANGEBYLEX', rows, below, '-', 'LIMIT', 0, 1)[1]
    if not name then return found end
    found[#found + 1] = name
    below = '(' .. name:sub(1, (name:find('\\0', 1, true)))
end
"""
