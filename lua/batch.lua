-- Runs the operations in order.
--
-- Nearly all are an acquire of a free name, or a release, with nobody waiting.
-- A run of those shares its commands: one SET for each acquire, and then one
-- HMGET, HSET, MGET and DEL for them all. Putting a release off is harmless: an
-- acquire that trips over its key ends the run and is tried again.

local STALE = 'STALE the node must be vetted again'

if ARGV[2] ~= '0' and not vetted() then
  return redis.error_reply(STALE)
end
local open = not guardLeft or guardLeft == 0
local general

local at, name, last = 3, 1, #ARGV -- The next operation's first argument and first name.
while at <= last do
  local granted, grantedAt, buckets, fences, grants = {}, {}, {}, {}, 0
  local released, owners, releases = {}, {}, 0

  while at <= last do
    local verb, value, packed = ARGV[at], ARGV[at + 1], ARGV[at + 3]
    local from, to = 1 + name, name + #packed / 3 -- Its lock keys.
    if crowded and call('EXISTS', unpack(KEYS, nameCount + from, nameCount + to)) > 0 then
      break
    elseif verb == 'release' then
      for i = from, to do
        releases = releases + 1
        released[releases], owners[releases] = KEYS[i], value
      end
    elseif open and (verb == 'take' or verb == 'try' or verb == 'wait')
        and (from == to or call('EXISTS', unpack(KEYS, from, to)) == 0) then
      local fence, result = sub(value, FENCE, FENCE_END), nil
      for i = from, to do
        result = try('SET', KEYS[i], value, 'NX', 'PX', ARGV[at + 2])
        if not result or result.err then
          break
        end
        grants = grants + 1
        granted[grants], grantedAt[grants], fences[grants] = KEYS[i], at, fence
        buckets[grants] = from == to and packed or sub(packed, 3 * (i - from) + 1, 3 * (i - from) + 3)
      end
      if not result or result.err then
        break
      end
    else
      break
    end
    at, name = at + 4, to
  end

  if grants > 0 then
    local marks, found, failure = raise(buckets, fences)
    if found ~= record then
      call('DEL', unpack(granted))
      return redis.error_reply(STALE)
    end
    for i = 1, grants do
      if grantedAt[i + 1] == grantedAt[i] then
        marks[i + 1] = marks[i] > marks[i + 1] and marks[i] or marks[i + 1]
      elseif failure or marks[i] >= fences[i] then
        local position = tostring((grantedAt[i] + 1) / 4)
        replies[#replies + 1] = failure and {position, 'error', failure}
          or {position, 'granted', marks[i], fences[i]}
      end
    end
  end

  if releases > 0 then
    local values, owned = call('MGET', unpack(released)), 0
    for i = 1, releases do
      local value, owner = values[i], owners[i]
      if value == owner or (value and sub(value, 1, OWNER_END) == sub(owner, 1, OWNER_END)) then
        owned = owned + 1
        released[owned] = released[i]
      end
    end
    if owned > 0 then
      call('DEL', unpack(released, 1, owned))
    end
  elseif at <= last then
    if not guardLeft and not vetted() then
      return redis.error_reply(STALE)
    end
    general = general or loadGeneral()
    local ok, reply = pcall(general, at, name)
    if not ok then
      reply = {'error', tostring(type(reply) == 'table' and reply.err or reply)}
      if string.find(reply[2], 'READONLY', 1, true) then
        return redis.error_reply(STALE)
      end
    end
    if reply then
      table.insert(reply, 1, tostring((at + 1) / 4))
      replies[#replies + 1] = reply
    end
    name = name + #ARGV[at + 3] / 3 -- Not in one assignment with the next: miniredis gets that wrong.
    at = at + 4
  end
end
return replies
