-- Decides, for each new connection, whether the node may have forgotten a grant,
-- and records since when. It writes only if something changed.
--
-- KEYS[1]  the state hash (see state.lua)
-- ARGV[1]  run_id, or "-" if the server has none
-- ARGV[2]  master_replid2, or "-" if it was never promoted
-- ARGV[3]  a lower bound of its uptime in ms, or -1 if it does not tell
-- ARGV[4]  "1" if its policy allows eviction, else "0"
-- ARGV[5]  evicted_keys
-- ARGV[6]  ms since this client last heard from the address, or -1 if never
-- ARGV[7]  the run_id that it heard from
-- ARGV[8]  a random id for a new record
--
-- Reply: the record, "1 <since> <cause> <evicts> <run> <promotion> <id>", and
-- the ms that have passed since <since>.
-- The 1 is the format of everything that this library stores.

local run, promotion, uptime = ARGV[1], ARGV[2], tonumber(ARGV[3])
local evicts, evicted, silence = ARGV[4], ARGV[5], tonumber(ARGV[6])

local stored = redis.call('HMGET', KEYS[1], 'record', 'evicted', 'evictedAt')
local old = {since = 0, cause = '-'}
if stored[1] then
  old.since, old.cause, old.evicts, old.run, old.promotion, old.id =
    string.match(stored[1], '^1 (%d+) (%S+) (%d) (%S+) (%S+) (%S+)$')
  if not old.since then
    return redis.error_reply('FORMAT its record was written by a newer version: upgrade this client')
  end
end

local time = redis.call('TIME')
local now = tonumber(time[1]) * 1000 + math.ceil(tonumber(time[2]) / 1000)
local since, cause = tonumber(old.since), old.cause
local function reply(record)
  return {record, string.format('%.0f', now - since)}
end
if stored[1] and uptime < 0 then
  return reply(stored[1]) -- Whoever wrote it knew at least as much.
end

local function forgot(at, why)
  if at > since then
    since, cause = at, why
  end
end

if uptime >= 0 then
  local sameRun = old.run == run
  -- Without a run_id only the uptime shows a restart, and it wavers by a second.
  if not sameRun or (run == '-' and now - uptime > since + 1000) then
    forgot(now - uptime, 'restart')
  end
  if promotion ~= '-' and promotion ~= old.promotion then
    forgot(now, 'promotion')
  end
  -- Batches watch the count only for as long as the record says that it can change.
  local watched = sameRun and old.evicts == '1' and evicts == '1'
  if not watched and evicted ~= (sameRun and stored[2] or '0') then
    forgot(now, 'eviction')
  end
  -- No restart explains it: the server was flushed, or another took its address.
  local noted = sameRun and tonumber(old.since) > now - silence -- By another client, since this one last heard.
  if (not sameRun or run ~= ARGV[7]) and silence >= 0 and uptime > silence and not noted then
    forgot(now, 'loss')
  end
  if old.evicts == '1' and evicts == '0' then
    forgot(tonumber(stored[3]), 'eviction')
  end
end

if promotion == '-' then
  promotion = old.promotion or '-' -- Redis clears it in time; that is no change.
end
local record = table.concat(
  {'1', string.format('%.0f', since), cause, evicts, run, promotion, old.id or ARGV[8]}, ' ')
if record ~= stored[1] then
  if old.run == run and old.evicts == '1' and evicts == '1' then
    redis.call('HSET', KEYS[1], 'record', record)
  else
    redis.call('HSET', KEYS[1], 'record', record,
      'evicted', evicted, 'evictedAt', stored[3] or '0', 'last', string.format('%.0f', now))
  end
end
return reply(record)
