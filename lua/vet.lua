-- Decides, for each new connection, whether the node may have forgotten a grant, and records since when.
-- Data that this run of the server did not write is a loss. Only a restart has a date, and so may be long over.
--
-- KEYS are the state hash and the crowds. ARGV has the fields of wire.Vetting, in
-- order, with "-" for an empty one and -1 for an unknown time. wire.ParsePast reads the reply.

local run, promotion, uptime, trace, swaps, hadPast = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4], ARGV[5], ARGV[6] == '1'
local silence, lastRun, lastID, newID = tonumber(ARGV[7]), ARGV[8], ARGV[9], ARGV[10]
local wall, guard = tonumber(ARGV[11]), tonumber(ARGV[12])
local dialled, lastDialled, livesLeft = tonumber(ARGV[13]), tonumber(ARGV[14]), ARGV[15]
local term, member, address, oldServerRuns = ARGV[16], ARGV[17], ARGV[18], ARGV[19] == '1'

local call, past, fields, digits = require('must'), require('past'), require('fields'), require('value').digits
local KEPT_ADDRESSES = 32

local node, digest = past.read()
local format = digest and string.match(digest, '^%S+')
if format == '1' or format == 'converting' then
  return redis.error_reply('CONVERT its data is in format 1')
elseif format and format ~= '2' then
  return redis.error_reply('FORMAT its record was written by a newer version: upgrade this client')
elseif hadPast and not digest then
  return redis.error_reply('STALE its data was lost a moment ago') -- The trace was read too early.
elseif not node and call('EXISTS', KEYS[2]) > 0 then
  call('DEL', KEYS[2]) -- Its members are of names whose records are gone.
end
local stored = node and fields.write(node)
node = node or {since = '0', cause = '-', id = newID}

local time = call('TIME')
local now, interval = tonumber(time[1]) * 1000 + math.ceil(tonumber(time[2]) / 1000), math.max(guard / 6, 1000)
local since, cause = math.min(tonumber(node.since), now), node.cause -- A date in the future restarts from now.
local sameRun, begins, lost = node.run == run, not node.life, not node.life -- Whether a new life begins, and for a loss.
local held = call('HMGET', KEYS[1], LAYOUT.PULSE, LAYOUT.ADDRESSES, LAYOUT.LISTS, LAYOUT.ROLL)
local pulse, addresses = held[1], sameRun and held[2] or ''
local lastUsed = tonumber(string.match(pulse or node.since, '^%d+'))

-- The first cause stands, so the most telling come first.
local function forgot(why)
  if now > since or cause == 'restart' then
    since, cause = now, why
  end
  begins, lost = true, true
end

local function startTrial()
  local guardBegan = cause == 'restart' and tonumber(node.found or guard) < guard and since + tonumber(node.found) or since
  node.trial, node.trialwall, node.unused = now, wall, now - guardBegan >= guard and '1' or nil
  node.nominated, node.vouched, begins = nil, nil, true
end

-- Notes what shows that this run of the server did not take the data over from the run before it.
local function checkOtherRun()
  local overlapped = stored and lastUsed > now - uptime
  if promotion ~= '-' and promotion ~= node.promotion and (stored or trace == '-') then
    -- A master that had a replica shows the same after a clean restart.
    forgot(stored and not sameRun and not overlapped and trace == '-' and 'reload' or 'promotion')
  end
  if sameRun then
    return
  elseif stored and member ~= (node.member or '-') then
    forgot(trace == 'promotion' and trace or 'slot')
  elseif trace ~= '-' or overlapped then
    forgot(trace ~= '-' and trace or 'loss')
  end
end

-- A master that was replaced and is chosen again shows only a REPLICAOF NO ONE, which some operators send all day.
-- So that needs a second sign: the Sentinels' term has changed, or is hidden.
local isTerm = term ~= '-' and term ~= '='
local function isChosenAgain()
  local repointed = sameRun and swaps ~= (node.swaps or swaps)
  return repointed and (term == '-' or isTerm and term ~= node.term or not pulse)
end

local function isInUse()
  local usedUntil = tonumber(fields.read(held[4] or '').holds or '0')
  for listedUntil in string.gmatch('\n' .. (held[3] or ''), '\n(' .. string.rep('%d', 13) .. ')') do
    usedUntil = math.max(usedUntil, tonumber(listedUntil))
  end
  return usedUntil > now
end

-- The client knew other data here. A restart explains that, unless the old server still runs, or this one looked unused
-- a moment ago. Or another client has noted the loss since this one last heard, or last found the old server at the address.
local function isUnexplained()
  local lookedUnused = node.unused and now - tonumber(node.trial) < guard + interval
  local restarted = uptime <= silence and not oldServerRuns and not lookedUnused
  local noted = cause ~= 'restart' and since > now - math.max(silence, lastDialled)
  return silence >= 0 and (run ~= lastRun or not stored or node.id ~= lastID) and not restarted and not noted
end

local closed = sameRun and tonumber(node.closed or '')
if closed and closed <= now and closed >= now - dialled then
  return redis.error_reply('CLOSED another server has replaced it')
end

if uptime >= 0 then
  checkOtherRun()
  if isChosenAgain() then
    forgot(pulse and 'promotion' or 'loss') -- Data that has just been converted has no pulse to show a SWAPDB.
  end
  local wentBack
  pulse, wentBack = require('pulse')(pulse, now, guard, 0, true)
  if wentBack or node.behind then
    forgot('rollback')
  end
end
if closed or sameRun and node.life and string.find(livesLeft, node.life, 1, true) then
  forgot('loss') -- It is in use again, and has missed what was granted elsewhere.
end

local isNewAddress = uptime >= 0 and not string.find(addresses, address .. ' ', 1, true)
-- Without a run_id only the uptime shows a restart, and it wavers by a second.
if uptime >= 0 and (not sameRun or run == '-' and now - uptime > since + 1000) then
  if now - uptime > since then
    since, cause, node.found = now - uptime, 'restart', uptime
  end
  lost = true
  startTrial() -- It may have taken the address of a server that granted locks until a moment ago.
elseif isNewAddress and held[2] and node.trial and not isInUse() then
  node.found = cause == 'restart' and now - since < guard and now - since or node.found
  startTrial() -- So may a spare server, whatever has looked at it under another address.
end
if uptime >= 0 and isUnexplained() then
  forgot('loss')
end

if uptime >= 0 or not stored then -- Otherwise, whoever wrote it knew at least as much.
  node.wall = since == tonumber(node.since) and node.wall or since > 0 and wall - (now - since) or nil
  node.since, node.cause, node.run, node.member, node.behind = since, cause, run, member ~= '-' and member or nil, nil
  node.promotion = promotion ~= '-' and promotion or node.promotion -- Redis clears it in time; that is no change.
  if begins or not node.swaps or isTerm and term ~= node.term then
    node.swaps, node.term = swaps, isTerm and term or node.term
  end
end
node.trial = node.trial and math.min(tonumber(node.trial), now)
if begins then
  node.life, node.lives = newID, tonumber(node.lives or '0') + (lost and 1 or 0)
  node.called, node.calledwall, node.closed = nil, nil, nil
  call('HDEL', KEYS[1], LAYOUT.ROLL, LAYOUT.NAMES, LAYOUT.CHANGES, LAYOUT.MISSING)
end
if fields.write(node) ~= stored then
  call('HDEL', KEYS[1], '~') -- A full server refuses a script's first write, unless it is one like this.
  digest = past.write(node)
end
if uptime >= 0 then -- A server that cannot write still answers reads.
  addresses = isNewAddress and string.sub(addresses .. address .. ' ', -KEPT_ADDRESSES * (#address + 1)) or addresses
  redis.pcall('HSET', KEYS[1], LAYOUT.PULSE, pulse, LAYOUT.ADDRESSES, addresses)
end
if begins then
  redis.pcall('PUBLISH', KEYS[1] .. ':' .. LAYOUT.EVERYBODY, LAYOUT.SUMMONS)
end

-- How long ago something was, by the clock that says less. A wall clock that puts it
-- more than a guard ahead is wrong, and would keep its client waiting all that time.
local function age(byNode, byWall)
  if not byNode then
    return '-1'
  end
  local least, other = now - tonumber(byNode), wall - tonumber(byWall or wall)
  return digits(math.max(byWall and other > -guard and math.min(least, other) or least, 0))
end

return {
  digest, node.id, node.cause, age(since, node.wall), age(node.trial, node.trialwall), age(node.lifted), node.lifted or '0',
  node.unused or '0', node.vouched and node.nominated or '',
  node.life, digits(tonumber(node.lives)), age(node.called, node.calledwall),
  node.cause == 'restart' and node.found and digits(tonumber(node.found)) or '-1', string.match(held[1] or '', ' (%d+)') or '0',
  node.liftedguard or '0',
}
