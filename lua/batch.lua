-- The batch script: runs the operations in order. internal/wire/op.go writes the call.
--
-- KEYS[1]          the state hash (see state.lua)
-- KEYS[2..n+1]     the lock keys of all operations, in order
-- KEYS[n+2..2n+1]  their side keys, in the same order
-- ARGV[1]          the plan: for each operation <verb><form><bucket><fence>
-- ARGV[2]          the life in ms of the brief operations
-- then as many arguments for each operation as its form, a digit, says:
--   value              the owner's (see value.lua)
--   life, buckets      in ms; three hex digits for each of its names
--   subject, moment    what the verb makes of them
-- and last the arguments for this node (see state.lua).
--
-- The plan's fence is the value's, or for a release the one to hand on.
--
-- Reply: {position, word, ...} for each operation that did not plainly succeed,
-- and at position 0 a note on the node. All strings. In place of no lists at all
-- it gives 0. The error STALE asks for the node to be vetted again.
--
-- Nearly all operations are an acquire of a free name, a renewal or a release, with
-- nobody waiting. A run of those takes the fast path here, and shares its commands:
-- one SET for each acquire, and then one HMGET, HSET, MGET and DEL for them all.
-- Putting a release off is harmless: an acquire that trips over its key ends the run
-- and is tried again. Everything else goes to general.lua.

local state = require('state')

local KEYS, ARGV, unpack = KEYS, ARGV, unpack
local call, try, sub, byte = redis.call, redis.pcall, string.sub, string.byte
local STALE = 'STALE the node must be vetted again'
local ENTRY, BUCKET = LAYOUT.PLAN_ENTRY, LAYOUT.BUCKET_DIGITS

if state.stale then
  return redis.error_reply(STALE)
end

local plan, briefLife, nameCount = ARGV[1], ARGV[2], state.nameCount
local replies = {state.note}
local last = #plan / ENTRY

-- The next operation, its first argument, and its first lock key.
local position, at, from = 1, 3, 2
while position <= last do
  -- For each name granted or renewed: its key if granted, its operation, bucket and fence.
  local grants, granted, grantedTo, buckets, fences = 0, nil, nil, nil, nil
  local releases, released, owners = 0, nil, nil
  local crowded, guarded = state.crowded, state.guarded

  while position <= last do
    local entry = ENTRY * (position - 1)
    local verb, form = byte(plan, entry + 1, entry + 2)
    local value, to, life, packed = ARGV[at], from, briefLife, nil
    if form ~= LAYOUT.BRIEF then
      life, packed = ARGV[at + 1], ARGV[at + 2]
      to = from + #packed / BUCKET - 1
    end
    local renews = verb == LAYOUT.CONFIRM and from == to
    if crowded and call('EXISTS', unpack(KEYS, nameCount + from, nameCount + to)) > 0 then
      break
    elseif verb == LAYOUT.RELEASE then
      if not released then
        released, owners = {0}, {0}
      end
      for i = from, to do
        releases = releases + 1
        released[releases], owners[releases] = KEYS[i], value
      end
    elseif guarded or not (verb == LAYOUT.TAKE or verb == LAYOUT.TRY or verb == LAYOUT.WAIT or renews) then
      break
    elseif from < to and call('EXISTS', unpack(KEYS, from, to)) > 0 then
      break
    else
      local fence, refused = sub(plan, entry + LAYOUT.PLAN_FENCE, entry + LAYOUT.PLAN_FENCE_END), false
      for i = from, to do
        local key = KEYS[i]
        if renews then
          refused = try('GET', key) ~= value or call('PTTL', key) > tonumber(life) or try('PEXPIRE', key, life) ~= 1
        else
          local result = try('SET', key, value, 'NX', 'PX', life)
          refused = not result or result.err
        end
        if refused then
          break
        elseif not granted then
          granted, grantedTo, buckets, fences = {0}, {0}, {0}, {0} -- Growing a table is slow.
        end
        grants = grants + 1
        granted[grants], grantedTo[grants], fences[grants] = not renews and key, position, fence
        buckets[grants] = packed and sub(packed, BUCKET * (i - from) + 1, BUCKET * (i - from + 1))
          or sub(plan, entry + LAYOUT.PLAN_BUCKET, entry + LAYOUT.PLAN_BUCKET_END)
      end
      if refused then
        break
      end
    end
    position, from = position + 1, to + 1
    at = at + (packed and 3 or 1)
  end

  if grants > 0 then
    local marks, failure = state.raise(buckets, fences)
    if not marks then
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
      if value == owner or (value and sub(value, 1, LAYOUT.OWNER_END) == sub(owner, 1, LAYOUT.OWNER_END)) then
        owned = owned + 1
        released[owned] = released[i]
      end
    end
    if owned > 0 then
      call('DEL', unpack(released, 1, owned))
    end
  elseif position <= last then
    local reply
    reply, at, from = require('general').run(sub(plan, ENTRY * (position - 1) + 1, ENTRY * position), at, from)
    if state.stale then
      return redis.error_reply(STALE)
    elseif reply then
      table.insert(reply, 1, tostring(position))
      replies[#replies + 1] = reply
    end
    position = position + 1
  end
end
return replies[1] and replies or 0
