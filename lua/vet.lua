-- Decides, for each new connection, whether the node may have forgotten a grant,
-- and records since when. It writes only if something changed.
--
-- KEYS[1] is the state hash (see state.lua). ARGV has the fields of wire.Vetting, in
-- order, with "-" for an empty one and -1 for an unknown time. These fields are kept:
--
--   record   "1 <since> <cause> <evicts> <run> <promotion> <id>": when and why the node
--            last may have forgotten. The 1 is the stored format.
--   seen     "<since> <the same by a client's wall clock> <calls of SWAPDB>"
--   trial    "<first contact> <the same by a client's wall clock> <1 if it was not guarded then>"
--   vouch    "<1 once all have agreed> <run ids>" (checkin.lua)
--   lifted   what <since> was when Bootstrap set it to 0
--
-- Reply: the record; the ms since <since>, since the trial began and since <lifted>,
-- or -1 for none; <lifted> itself; whether the node may be vouched for; and the field vouch.

local run, promotion, uptime, evicts, evicted = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4], ARGV[5]
local trace, swaps, hadRecord = ARGV[6], ARGV[7], ARGV[8] == '1'
local silence, lastRun, lastID, newID = tonumber(ARGV[9]), ARGV[10], ARGV[11], ARGV[12]
local wall, guard = tonumber(ARGV[13]), tonumber(ARGV[14])

local call = require('must')

local function digits(number) return string.format('%.0f', number) end

local FIELDS = {'record', 'seen', 'trial', 'vouch', 'lifted'}
local stored, new = {}, {}
for i, value in ipairs(call('HMGET', KEYS[1], unpack(FIELDS))) do
  stored[FIELDS[i]], new[FIELDS[i]] = value or nil, value or nil
end
local old = {since = 0, cause = '-'}
if stored.record then
  old.since, old.cause, old.evicts, old.run, old.promotion, old.id =
    string.match(stored.record, '^1 (%d+) (%S+) (%d) (%S+) (%S+) (%S+)$')
  if not old.since then
    return redis.error_reply('FORMAT its record was written by a newer version: upgrade this client')
  end
elseif hadRecord then
  return redis.error_reply('STALE its data was lost a moment ago') -- The trace was read too early.
end

local time = call('TIME')
local now = tonumber(time[1]) * 1000 + math.ceil(tonumber(time[2]) / 1000)
local since, cause = math.min(tonumber(old.since), now), old.cause -- A date in the future restarts from now.
local seenSince, wallSince, seenSwaps = string.match(stored.seen or '', '^(%d+) (%S+) (%S+)$')
local sameRun = old.run == run

local function forgot(at, why)
  if at >= since and (at > since or cause == 'restart') then
    since, cause = at, why
  end
end

if uptime >= 0 then
  if promotion ~= '-' and promotion ~= old.promotion then
    forgot(now, 'promotion')
  end
  if not sameRun and trace ~= '-' then
    forgot(now, trace)
  end
  -- A client of format 1 looked first, and heeds no trace. Until it grants, or for good on a
  -- node that cannot evict, its field `last` says when that was.
  if sameRun and not stored.seen and since > 0 and (old.evicts == '0' or call('HLEN', KEYS[1]) <= 4) then
    local first = math.min(tonumber(call('HMGET', KEYS[1], 'last')[1] or '0'), now)
    if trace ~= '-' then
      forgot(first, trace)
    end
    new.trial = digits(first) .. ' ' .. digits(math.max(wall - (now - first), 0)) .. (first - since >= guard and ' 1' or ' 0')
  end
  if sameRun and seenSwaps and seenSwaps ~= swaps then
    forgot(now, 'loss')
  end
  -- The client knew other data here, and no restart explains it.
  local noted = sameRun and since > now - silence -- By another client, since this one last heard.
  if silence >= 0 and (run ~= lastRun or old.id ~= lastID) and uptime > silence and not noted then
    forgot(now, 'loss')
  end
  -- Without a run_id only the uptime shows a restart, and it wavers by a second.
  if not sameRun or (run == '-' and now - uptime > since + 1000) then
    if now - uptime > since then
      since, cause = now - uptime, 'restart'
    end
    -- It may have taken the address of a server that granted locks until a moment ago.
    new.trial, new.vouch = digits(now) .. ' ' .. digits(wall) .. (now - since >= guard and ' 1' or ' 0'), nil
  end
end

if uptime >= 0 or not stored.record then -- Otherwise, whoever wrote it knew at least as much.
  if promotion == '-' then
    promotion = old.promotion or '-' -- Redis clears it in time; that is no change.
  end
  new.record = table.concat({'1', digits(since), cause, evicts, run, promotion, old.id or newID}, ' ')
  if seenSince ~= digits(since) then
    wallSince = digits(wall - (now - since))
  end
  new.seen = digits(since) .. ' ' .. wallSince .. ' ' .. swaps
  -- For clients of format 1; see state.lua.
  if not sameRun then
    call('HSET', KEYS[1], 'evicted', evicted, 'evictedAt', '0', 'last', '0' .. digits(now))
  elseif evicts == '1' and old.evicts == '0' then
    call('HSET', KEYS[1], 'last', digits(now))
  end
end

local trialAt, trialWall, unguarded = string.match(new.trial or '', '^(%d+) (%d+) (%d)$')
if trialAt and tonumber(trialAt) > now then
  new.trial = digits(now) .. ' ' .. trialWall .. ' ' .. unguarded
end
for _, field in ipairs(FIELDS) do
  if new[field] and new[field] ~= stored[field] then
    call('HSET', KEYS[1], field, new[field])
  elseif stored[field] and not new[field] then
    call('HDEL', KEYS[1], field)
  end
end

-- How long ago something was, by the clock that says less. A wall clock that puts it
-- more than a guard ahead is wrong, and would keep its client waiting all that time.
local function age(byNode, byWall)
  local least, other = now - tonumber(byNode), wall - tonumber(byWall or wall)
  if byWall and other > -guard then
    least = math.min(least, other)
  end
  return digits(math.max(least, 0))
end

return {
  new.record, age(since, since > 1 and wallSince or nil), trialAt and age(trialAt, trialWall) or '-1',
  new.lifted and age(new.lifted) or '-1', new.lifted or '0', unguarded or '0', new.vouch or '',
}
