-- A name's side key: one sorted set, all scores 0, searched by prefix. It exists
-- only while the name has waiters, several holders or a revoked one.
--
--   q:<owner>:<expiry>:<verb>:<life>:<bucket>:<value>   a waiter (queue.lua)
--   o:<owner>:<expiry>:<value>                          a seat (seats.lua)
--   x:<expiry>:<owner>                                  the seats by expiry
--   s:<slot>:<owner>                                    a semaphore's seats by slot
--   t:<owner>:<expiry>                                  a tombstone
--
-- An expiry is the node's time in ms, as 13 digits.

local ENTRY_LIFE = 3000 -- How long a waiter stays in line without a refresh.

-- Returns up to limit members between two bounds of ZRANGEBYLEX.
local function between(name, from, to, limit)
  return crowded and call('ZRANGEBYLEX', name.side, from, to, 'LIMIT', '0', limit) or {}
end

local function starting(name, prefix, limit)
  return between(name, '[' .. prefix, '(' .. prefix .. '~', limit)
end

local function removeStarting(name, prefix)
  return crowded and call('ZREMRANGEBYLEX', name.side, '[' .. prefix, '(' .. prefix .. '~') or 0
end

-- Adds members that must last for life.
local function add(name, life, members)
  local scored = {}
  for i, member in ipairs(members) do
    scored[2 * i - 1], scored[2 * i] = '0', member
  end
  call('ZADD', name.side, unpack(scored))
  crowded = true
  if call('PTTL', name.side) < life then
    call('PEXPIRE', name.side, life)
  end
end

local function tombstone(name, owner)
  return starting(name, 't:' .. owner, '1')[1]
end
