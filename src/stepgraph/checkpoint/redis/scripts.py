"""The Lua scripts that make each Redis operation atomic. `docs/storage.md` lists the keys.

Every script is given the prefix and then its own arguments. Numbers of 64 bits stay text.
"""

from typing import Final

# A thread's own keys expire together. Its entries in the shared indexes cannot, so `catalog`
# remembers what they are, and `forget` removes them once the thread is gone.
_SHARED: Final = """
local prefix = ARGV[1]
local catalog, expiry, runs = prefix .. 'catalog', prefix .. 'expiry', prefix .. 'runs'
local due = prefix .. 'due'

local function own_keys(thread, key)
    local filed = prefix .. key
    return {prefix .. 'head:' .. thread, filed .. ':data', filed .. ':rows', filed .. ':tasks'}
end

-- The inbox is a list of `name NUL id`, and a hash of bodies by id. A delivered event's is empty.
local function inbox_keys(thread)
    return prefix .. 'inbox:' .. thread, prefix .. 'events:' .. thread
end

-- A head's `awaits` holds each name between NULs.
local function is_awaited(awaits, listed)
    return awaits:find('\\0' .. listed:sub(1, (listed:find('\\0', 1, true))), 1, true)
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
    redis.call('ZREM', due, thread)
    redis.call('HDEL', catalog, thread)
end

local function now()
    local time = redis.call('TIME')
    return time[1] * 1000 + math.floor(time[2] / 1000)
end

local function expire(thread, key, lifetime)
    local at = string.format('%.0f', now() + lifetime)
    for _, name in ipairs(own_keys(thread, key)) do redis.call('PEXPIREAT', name, at) end
    for _, name in ipairs({inbox_keys(thread)}) do redis.call('PEXPIREAT', name, at) end
    redis.call('ZADD', expiry, at, thread)
end
"""

COMMIT: Final = f"""{_SHARED}
local thread, old_stamp, old_updated, lifetime, key, stamp, updated, position, status, encoded,
    row_count, segment_count, waits = unpack(ARGV, 2, 14)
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

local segments_from = 15 + 2 * row_count
local runs_from = segments_from + 2 * segment_count
for i = 15, runs_from - 1, 2 do
    redis.call('HSET', data, ARGV[i], ARGV[i + 1])
    if i < segments_from then
        redis.call('ZADD', ARGV[i]:byte(-1) == 0 and rows or tasks, 0, ARGV[i])
    end
end
for i = runs_from, #ARGV do
    redis.call('ZADD', runs, 0, ARGV[i])
    redis.call('SADD', prefix .. key .. ':runs', ARGV[i])
end

if waits ~= '' then
    local due_at, awaits, delivered = unpack(cmsgpack.unpack(waits))
    local inbox, events = inbox_keys(thread)
    for _, id in ipairs(delivered) do redis.call('HSET', events, id, '') end
    for _, listed in ipairs(redis.call('LRANGE', inbox, 0, -1)) do
        local id = listed:sub(listed:find('\\0', 1, true) + 1)
        if redis.call('HSTRLEN', events, id) == 0 then
            redis.call('LREM', inbox, 1, listed)
        elseif is_awaited(awaits, listed) then
            due_at = '0'
        end
    end
    redis.call('HSET', head, 'awaits', awaits)
    if due_at == '' then redis.call('ZREM', due, thread)
    else redis.call('ZADD', due, due_at, thread) end
end

if lifetime ~= '0' then
    expire(thread, key, lifetime)
elseif redis.call('ZREM', expiry, thread) == 1 then
    for _, name in ipairs(own_keys(thread, key)) do redis.call('PERSIST', name) end
    for _, name in ipairs({{inbox_keys(thread)}}) do redis.call('PERSIST', name) end
end
return 1
"""

DELETE: Final = f"{_SHARED} forget(ARGV[2]) redis.call('UNLINK', inbox_keys(ARGV[2]))"

# Returns a value of `Added`.
ADD_EVENT: Final = f"""{_SHARED}
local thread, id, name, body, limit = unpack(ARGV, 2, 6)
local head, inbox, events = prefix .. 'head:' .. thread, inbox_keys(thread)
if redis.call('HEXISTS', events, id) == 1 then return 1 end
if redis.call('LLEN', inbox) >= tonumber(limit) then return 2 end
local listed = name .. '\\0' .. id
redis.call('HSET', events, id, body)
redis.call('RPUSH', inbox, listed)
if is_awaited(redis.call('HGET', head, 'awaits') or '', listed) then
    redis.call('ZADD', due, 0, thread)
end
local left = redis.call('PTTL', head)
if left > 0 then
    redis.call('PEXPIRE', inbox, left)
    redis.call('PEXPIRE', events, left)
end
return 0
"""

# Entries and bodies, in turn, of the oldest events whose entry has a given start.
EVENTS: Final = f"""{_SHARED}
local start, limit, found = ARGV[3], tonumber(ARGV[4]), {{}}
local inbox, events = inbox_keys(ARGV[2])
for _, listed in ipairs(redis.call('LRANGE', inbox, 0, -1)) do
    if #found < 2 * limit and listed:sub(1, #start) == start then
        found[#found + 1] = listed
        found[#found + 1] = redis.call('HGET', events, listed:sub(listed:find('\\0', 1, true) + 1))
    end
end
return found
"""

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
