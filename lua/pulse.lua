-- The pulse shows whether the data has been put back to an older copy of itself, while the server ran on. The copy has
-- the right record, so only what lies outside the data can tell: the server's counts of commands, and the clients' memory.
--
-- It is "<time> <beats> <wipes> <FLUSHDBs> <loads> <time of the last load, or 0> <when the next is due>". Each beat
-- adds 1, and notes the counts, which are "-" where a script may not read them. A wipe is a FLUSHALL or a SWAPDB, which
-- can replace all keys at once and so always counts. A load is a RESTORE.
--
-- A beat costs as much as several acquires. So a busy node takes one in each LAYOUT.BEAT ms, and a quiet one saves up
-- for those of a burst. An older copy can then go unnoticed only if it is of a busy node, and younger than that period.
--
-- A load may be of other keys, and a neighbour that loads all day must cost one guard, not one for each key. So only the
-- first of a run counts. Until the run has been quiet for a guard, the crowds have the beats too, so a load of either key shows.
--
-- The function takes the stored pulse, if any, and the most beats that the client has seen in this life.
-- It returns the next pulse, and whether the data has gone back.

return function(stored, now, guard, seen, asksAgain)
  local values = require('value')
  local beats, wipes, flushes, loads, loadedAt, due = string.match(stored or '', '^%d+ (%d+) (%S+) (%S+) (%S+) (%d+) (%d+)')
  local info = (wipes ~= '-' or asksAgain) and redis.pcall('INFO', 'commandstats')
  local loading = loadedAt and loadedAt ~= '0'
  local wentBack = loading and redis.pcall('ZREM', KEYS[2], '~' .. beats) == 0 or tonumber(beats or '0') < seen
  local loaded
  if type(info) == 'string' then
    -- Returns the sum of the commands' calls, and whether any is new. After a CONFIG RESETSTAT the sum can be lower.
    local function count(old, ...)
      local sum = 0
      for _, command in ipairs({...}) do
        local _, last = string.find(info, '\ncmdstat_' .. command .. ':calls=', 1, true)
        sum = sum + (last and tonumber(string.match(info, '^%d+', last + 1)) or 0)
      end
      return values.digits(sum), sum > 0 and sum ~= (tonumber(old or '') or sum)
    end
    local wiped, flushed
    wipes, wiped = count(wipes, 'flushall', 'swapdb')
    flushes, flushed = count(flushes, 'flushdb')
    loads, loaded = count(loads, 'restore')
    wentBack = wentBack or wiped or loaded and (flushed or not loading)
  end
  beats = values.digits(tonumber(beats or '0') + 1)
  loadedAt = loaded and values.digits(now) or loading and math.abs(now - tonumber(loadedAt)) <= guard and loadedAt or '0'
  if wentBack then
    redis.pcall('ZREMRANGEBYLEX', KEYS[2], '[~', '+') -- The copy may have brought its own beats.
  end
  if loadedAt ~= '0' then
    redis.pcall('ZADD', KEYS[2], '0', '~' .. beats)
  end
  due = values.time(math.min(math.max(tonumber(due or '0'), now - LAYOUT.BURST * LAYOUT.BEAT), now) + LAYOUT.BEAT)
  return table.concat({values.time(now), beats, wipes or '-', flushes or '-', loads or '-', loadedAt, due}, ' '), wentBack
end
