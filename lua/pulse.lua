-- The pulse shows whether the data has been put back to an older copy of itself, while the server ran on. The copy has
-- the right record, so only what lies outside the data can tell: the server's counts of commands, and the clients' memory.
--
-- It is "<time> <beats> <wipes> <restores> <time of the last restore>". Each beat adds 1, and notes how often the
-- server has run FLUSHALL or SWAPDB, and RESTORE. Those counts are "-" where a script may not read them.
--
-- The function takes the stored pulse, if any, and the most beats that the client has seen in this life.
-- It returns the next pulse, and whether the data has gone back.

return function(stored, now, guard, seen, asksAgain)
  local values = require('value')
  local beats, wipes, restores, restoredAt = string.match(stored or '', '^%d+ (%d+) (%S+) (%S+) (%d+)')
  local info = (wipes ~= '-' or asksAgain) and redis.pcall('INFO', 'commandstats')
  local wentBack = tonumber(beats or '0') < seen
  if type(info) == 'string' then
    local function calls(command)
      local _, last = string.find(info, '\ncmdstat_' .. command .. ':calls=', 1, true)
      return last and tonumber(string.match(info, '^%d+', last + 1)) or 0
    end
    local wiped, restored = calls('flushall') + calls('swapdb'), calls('restore')
    wentBack = wentBack or wiped > (tonumber(wipes or '') or wiped)
    if restored > (tonumber(restores or '') or restored) then
      -- It may have been for other keys. A neighbour that restores all day must cost one guard, and not one for each key.
      wentBack, restoredAt = wentBack or math.abs(now - tonumber(restoredAt)) > guard, values.digits(now)
    end
    wipes, restores = values.digits(wiped), values.digits(restored)
  end
  beats = values.digits(tonumber(beats or '0') + 1)
  return table.concat({values.time(now), beats, wipes or '-', restores or '-', restoredAt or '0'}, ' '), wentBack
end
