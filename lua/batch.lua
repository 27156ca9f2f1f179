-- The batch script: runs operations in order. docs/protocol.md describes the call and
-- the replies, and internal/wire/call.go writes the call.
--
-- Nearly all operations are an acquire of a free name, a renewal or a release, with nobody
-- waiting. A run of those shares its commands, in a fast_*.lua, which returns the numbers
-- of the operations that it cannot do. Those, and all other verbs, go to general.lua.
-- Lua hashes every byte of every string that it makes, so the fast paths make few.

local KEYS, ARGV, byte = KEYS, ARGV, string.byte
local STALE = 'STALE the node must be vetted again'
local BEAT = 5 -- The ms between two beats of the pulse, at least. A beat costs as much as several acquires.

local plan, guarded, replies = ARGV[1], byte(ARGV[#ARGV]) == LAYOUT.GUARDED, {}

-- What lies before the next run: operations, arguments, keys, and bytes of the plan.
local done, args, keys, read = 0, 3, 2, (#KEYS - 2) * LAYOUT.BUCKET_LEN
while read < #plan do
  local verb, count, high, low, plain, values, lives, numbers, details = byte(plan, read + 1, read + LAYOUT.RUN_LEN)
  local width = high * 256 + low
  local names = width > 0 and count * width or 1
  local run = {
    verb = verb, count = count, width = width, names = names, done = done, replies = replies,
    -- Operation i has the keys after keys + (i - 1) * width, the value at values + places[i],
    -- and the life at life + (i - 1) * lifeStep. Its number is found like its life.
    keys = keys, values = args, places = {byte(plan, read + LAYOUT.RUN_LEN + 1, read + LAYOUT.RUN_LEN + count)},
    life = args + values + 1, lifeStep = lives > 1 and 1 or 0,
    number = args + values + lives + 1, numberStep = numbers > 1 and 1 or 0, details = details,
  }
  args = args + values + lives + numbers + details
  run.last = args

  local renews = verb == LAYOUT.CONFIRM and width == 1
  local fast = plain == 1 and (renews and require('fast_renew')
    or not guarded and verb == LAYOUT.RELEASE and require('fast_release')
    or not guarded and (verb == LAYOUT.TAKE or verb == LAYOUT.TRY) and require('fast_acquire'))
  local looks = fast and verb ~= LAYOUT.RELEASE
  local found = (looks or done == 0)
    and redis.call('HMGET', KEYS[1], 'record', LAYOUT.BOUNDS, LAYOUT.PULSE, unpack(KEYS, keys + 1, looks and keys + names or 0))
  if fast and guarded and not found[4] then -- The node has lost these keys, and writing one back is like taking it.
    fast = require('fast_acquire')
  end
  if found and found[1] ~= ARGV[#ARGV - 1] then
    return redis.error_reply(STALE)
  elseif done == 0 and string.find(ARGV[#ARGV], '/', 1, true) then -- The mode has the beats that the client has seen.
    local age = require('now') - (found[3] and string.match(found[3], '^%d+') or 0)
    if (age >= BEAT or age < -1) and not require('beat')(found[3]) then -- Vet rounds its time up.
      return redis.error_reply(STALE)
    end
  end
  done, keys, read = done + count, keys + names, read + LAYOUT.RUN_LEN + count

  local left = fast and fast(run, found)
  if left and width == 1 and not renews then
    left = require('fast_watched')(run, left, found)
  end
  if left or not fast then
    local state = require('general')(run, left)
    if state.stale or state.changed and read < #plan then
      return redis.error_reply(STALE)
    end
  end
end
return replies[1] and replies or 0
