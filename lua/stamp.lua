-- Writes a stamp (see dates.lua). "%d" is several times quicker than "%.0f", but has only 32 bits on
-- some servers, so each number is written in two halves.

return function(node, wall, length, expiry, flag)
  local a, b, c, d = node % 1e8, wall % 1e8, length % 1e8, expiry % 1e8
  return string.format(LAYOUT.STAMP_FORMAT,
    (node - a) / 1e8, a, (wall - b) / 1e8, b, (length - c) / 1e8, c, (expiry - d) / 1e8, d, flag)
end
