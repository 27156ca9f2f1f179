-- The fields of the notes on a detached lease, which a handle names by its owner. Each text ends with a stamp.
-- A lock on several names has the first two under the key of its first name.

local OWNER_LEN = LAYOUT.OWNER_END - LAYOUT.OWNER + 1

local notes = {}

-- The lease's taker: a resume that has swapped it, and then the old seat; or a release that has reserved it.
function notes.taker(key, owner) return LAYOUT.NOTE .. 's' .. owner .. key end

-- The lease is spent. The text is the taker that had it here, if one did.
function notes.spent(key, owner) return LAYOUT.NOTE .. 'u' .. owner .. key end

-- A caller's key leads to a lease. The text is its owner and its handle.
function notes.key(digest) return LAYOUT.NOTE .. 'k' .. digest end

-- The leases of a client that has closed; see owed.lua.
function notes.owed(client) return LAYOUT.NOTE .. 'o' .. client end

-- Returns the owner that a note's text begins with, and the rest; or nil for no text.
function notes.read(text)
  if text then
    local cut = math.min(OWNER_LEN, #text + LAYOUT.STAMP_NODE)
    return string.sub(text, 1, cut), string.sub(text, cut + 1)
  end
  return nil
end

return notes
