-- The batch script: runs operations in order. docs/protocol.md describes the call and
-- the replies, and internal/wire/call.go writes the call.
--
-- Nearly all operations are an acquire of a free name, a renewal or a release, with nobody
-- waiting. A run of those shares its commands, in a fast_*.lua, which returns the numbers
-- of the operations that it cannot do. Those, and all other verbs, go to general.lua.
-- Each string and table costs about as much as a command, so the fast paths make few.

local KEYS, ARGV, byte = KEYS, ARGV, string.byte
local STALE = 'STALE the node must be vetted again'

local plan, mode, replies = ARGV[1], ARGV[#ARGV], {}
local guarded, unchecked, pulse = byte(mode) == LAYOUT.GUARDED, #mode > LAYOUT.MODE_LEN, nil -- A longer mode has beats.

-- What lies before the next run: operations, arguments, keys, and bytes of the plan.
local done, args, keys, read = 0, 3, 2, (#KEYS - 2) * LAYOUT.BUCKET_LEN
while read < #plan do
  local verb, count, high, low, plain, values, lives, numbers, details = byte(plan, read + 1, read + LAYOUT.RUN_LEN)
  local width, places = high * 256 + low, read + LAYOUT.RUN_LEN
  local names = width > 0 and count * width or 1
  -- Operation i has the keys after keys + (i - 1) * width, and the life at life + (i - 1) * lifeStep. Its number is
  -- found like its life, and so is its first detail.
  -- Its value is at args + place[i], or at args + 1 if all have the same.
  local life, lifeStep, place = args + values + 1, lives > 1 and 1 or 0, values > 1 and {byte(plan, places + 1, places + count)}
  read = places + count

  local renews = plain == 1 and verb == LAYOUT.CONFIRM and width == 1
  local releases = plain == 1 and not guarded and verb == LAYOUT.RELEASE
  local acquires = plain == 1 and not guarded and (verb == LAYOUT.TAKE or verb == LAYOUT.TRY)
  local fast = acquires or renews or releases
  local found = (fast or done == 0) and redis.call('HMGET', KEYS[1], 'record', LAYOUT.BOUNDS, LAYOUT.PULSE,
    unpack(KEYS, keys + 1, fast and keys + names or 0))
  if found and found[1] ~= ARGV[#ARGV - 1] then
    return redis.error_reply(STALE)
  end
  pulse = pulse or found and found[3]

  local left = releases and require('fast_release')(keys, names, width > 1, args, place, found)
  if unchecked and (left or not releases) then -- Deleting one's own seat is right whatever the age of the data.
    unchecked = false
    if not require('beat')(pulse) then
      return redis.error_reply(STALE)
    end
  end
  if acquires or renews and guarded and not found[4] then -- To write back a key that the node has lost is to take it.
    left = require('fast_acquire')(keys, names, width > 1, args, place, life, lifeStep, found, replies, done)
  elseif renews then
    left = require('fast_renew')(keys, names, args, place, life, lifeStep, found)
  end

  if left or not fast then
    local run = {
      verb = verb, count = count, width = width, names = names, done = done, replies = replies, keys = keys, values = args,
      places = place or {byte(plan, places + 1, read)}, life = life, lifeStep = lifeStep,
      number = life + lives, numberStep = numbers > 1 and 1 or 0, details = life + lives + numbers, detailStep = details,
    }
    local passes = verb == LAYOUT.RESUME or verb == LAYOUT.RESERVE or verb == LAYOUT.SPEND or verb == LAYOUT.KEY
    local shortcut = plain == 1 and width == 1
      and (passes and require('fast_passing') or left and not renews and require('fast_watched'))
    if shortcut then
      left = shortcut(run, left, found)
    end
    local state = (left or not shortcut) and require('general')(run, left)
    if state and (state.stale or state.changed and read < #plan) then
      return redis.error_reply(STALE)
    end
  end
  done, args, keys = done + count, life + lives + numbers + count * details - 1, keys + names
end
return replies[1] and replies or 0
