-- Runs the operations in order.
--
-- Nearly all are an acquire of a free name, a renewal or a release, with nobody
-- waiting. A run of those shares its commands: one SET for each acquire, and then
-- one HMGET, HSET, MGET and DEL for them all. Putting a release off is harmless:
-- an acquire that trips over its key ends the run and is tried again.

local FULL, CONFIRM, RELEASE = 42, 99, 114 -- "*", "c" and "r"
local plan, briefLife, byte = ARGV[3], ARGV[4], string.byte
local last = #plan / 20
local general

-- The next operation, its first argument, and its first lock key.
local position, at, from = 1, 5, 2
while position <= last do
  -- For each name granted or renewed: its key if granted, its operation, bucket and fence.
  local grants, granted, grantedTo, buckets, fences = 0
  local releases, released, owners = 0

  while position <= last do
    local entry = 20 * position - 19
    local code, value, to, life, packed = byte(plan, entry), ARGV[at], from, briefLife
    if code == FULL then
      local verb = ARGV[at + 1]
      life, packed = ARGV[at + 2], ARGV[at + 3]
      to = from + #packed / 3 - 1
      if verb == 'release' then
        code = RELEASE
      elseif verb ~= 'take' and verb ~= 'try' and verb ~= 'wait' then
        break
      end
    end
    if crowded and call('EXISTS', unpack(KEYS, nameCount + from, nameCount + to)) > 0 then
      break
    elseif code == RELEASE then
      if not released then
        released, owners = {0}, {0}
      end
      for i = from, to do
        releases = releases + 1
        released[releases], owners[releases] = KEYS[i], value
      end
    elseif guardLeft == 0 and (from == to or call('EXISTS', unpack(KEYS, from, to)) == 0) then
      local fence, refused = sub(plan, entry + 4, entry + 19), false
      for i = from, to do
        local key = KEYS[i]
        if code == CONFIRM then
          refused = try('GET', key) ~= value or call('PTTL', key) > tonumber(life) or try('PEXPIRE', key, life) ~= 1
        else
          local result = try('SET', key, value, 'NX', 'PX', life)
          refused = not result or result.err
        end
        if refused then
          break
        elseif not granted then
          granted, grantedTo, buckets, fences = {0}, {0}, {0}, {0} -- Growing a table is dear.
        end
        grants = grants + 1
        granted[grants], grantedTo[grants], fences[grants] = code ~= CONFIRM and key, position, fence
        buckets[grants] = packed and sub(packed, 3 * (i - from) + 1, 3 * (i - from) + 3) or sub(plan, entry + 1, entry + 3)
      end
      if refused then
        break
      end
    else
      break
    end
    position, from = position + 1, to + 1
    at = at + (packed and 4 or 1)
  end

  if grants > 0 then
    local marks, found, failure = raise(buckets, fences)
    if found ~= record then
      for i = 1, grants do
        if granted[i] then
          call('DEL', granted[i])
        end
      end
      return redis.error_reply(STALE)
    end
    for i = 1, grants do
      if grantedTo[i + 1] == grantedTo[i] then
        marks[i + 1] = marks[i] > marks[i + 1] and marks[i] or marks[i + 1]
      elseif failure or (granted[i] and marks[i] >= fences[i]) then
        replies[#replies + 1] = failure and {tostring(grantedTo[i]), 'error', failure}
          or {tostring(grantedTo[i]), 'granted', marks[i], fences[i]}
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
  elseif position <= last then
    vetted = vetted or call('HMGET', state, 'record')[1] == record
    if not vetted then
      return redis.error_reply(STALE)
    end
    -- Lua builds its functions anew on each call, so these wait until they are needed.
    general = general or (function()
      -- GENERAL OPERATIONS
    end)()
    local entry = 20 * position - 19
    local op = {value = ARGV[at], fence = sub(plan, entry + 4, entry + 19)}
    if byte(plan, entry) == FULL then
      op.verb, op.life, op.buckets = ARGV[at + 1], ARGV[at + 2], ARGV[at + 3]
      at = at + 4
    else
      op.verb, op.life, op.buckets = sub(plan, entry, entry), briefLife, sub(plan, entry + 1, entry + 3)
      at = at + 1
    end
    local ok, reply = pcall(general, op, from)
    if not ok then
      reply = {'error', tostring(type(reply) == 'table' and reply.err or reply)}
      if string.find(reply[2], 'READONLY', 1, true) then
        return redis.error_reply(STALE)
      end
    end
    if reply then
      table.insert(reply, 1, tostring(position))
      replies[#replies + 1] = reply
    end
    position, from = position + 1, from + #op.buckets / 3
  end
end
return replies[1] and replies or 0
