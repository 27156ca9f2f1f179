/*
 * One name on one node, and a tool that puts back its lock key, its record or its
 * crowd from another moment. Two readers and a writer use the name. The readers are
 * alike, so it is enough that reader 0 and the writer never both have a live deadline.
 * The steps are those of lua/names.lua and lua/seats.lua.
 *
 * The tool needs no copies: each key comes back with any content, any number of times, or
 * vanishes. That takes for granted that equal seals are from one moment, which -DCOPIED checks.
 * There the tool has a real copy of the record and the crowd, from before any damage, and
 * leaves the lock key alone.
 *
 * A load that the pulse shows starts a guard. That ends as early as a roll call could:
 * when each live deadline is written back or given up. UNSEEN says what the pulse misses:
 *
 *   lock_key   A load of the lock key, as in a run of loads. This is the default.
 *   the_crowd  A load or a deletion of the crowd.
 *   the_record With COPIED: one load of the record. Nothing else is damaged, the readers are
 *              cut off from then on, and the copy has no seat of the writer.
 *   one_beat   Both the crowd and the lock key, as between two beats of a busy node.
 *
 * Every time is a count of ticks left. Requests are not stored: any may run at any
 * time. A client keeps its owner for ever, and its deadline after a "gone".
 */

#include "common.pml"

#define TTL 2 /* Also the guard. */

#define lock_key   1
#define the_crowd  2
#define the_record 3
#define one_beat   4
#ifndef UNSEEN
#define UNSEEN lock_key
#endif

/* Faults. */
#define no_seal         1 /* The seals are not compared. */
#define same_seal       2 /* A change of the seats keeps the seal. */
#define key_releases    3 /* A release deletes the record if the lock key has its value. */
#define key_renews      4 /* A renewal replaces the record if the lock key has its value. */
#define no_loss         5 /* Seats are given up, and the name is free at once. */
#define by_record_alone 6 /* Seats that are given up count as long as the record says, whatever the marker's life. */
#define no_marker       7 /* A marker counts only beside a record of several holders. */
#define own_key         8 /* An owner whose value is in the lock key is granted, also beside seats that were given up. */

/* Limits. */
#define old_record 1 /* With UNSEEN=the_record: the readers go on. */
#define whole_copy 2 /* All three keys come back, and the pulse misses it. */

/* Goals. */
#define after_crowd 1 /* The writer follows two readers, on a node to which nothing has happened. */
#define after_torn  2 /* It gets a grant after the seals have differed. */
#define kept_torn   3 /* Reader 0 has its seat given up, writes it back, and extends its deadline after the guard. */

#define READERS 2
#define WRITER  2
#define NONE    0
#define VALUE(c) (c + 1)
#define MARKER  4 /* What the lock key holds for a crowd. */
#define OVER    1 /* A seat or a loss is stored as this plus its ticks left, since it stays until a script removes it. */

#define OWN_SEAL     1 /* Without COPIED, the node gives no other. */
#define RECORDS_SEAL 2
#define CROWDS_SEAL  3

typedef Record {
	byte lone, until; /* A lone holder's value, and its ticks left. */
	byte count, seal; /* Of the seats in the crowd. */
	byte last;        /* No holder counts on the node for longer. */
	byte lost
}

typedef Crowd {
	byte seat[READERS];
	byte seal
}

byte key, life;
Record record, copy;
Crowd crowd, old_crowd;

byte deadline[3];
bool owes[3];  /* The deadline is from before the last loss, and is not written back. */
bool damaged;  /* With COPIED: a key has come back. */
byte progress; /* For goals. */

/* Scratch: zero between steps. The first five are those of a name in names.lua. */
bool missing, foreign, unrecorded, is_lost, moved;
bool theirs, had_holders, had_crowd, may_create;
byte i, n;

#define GUARDED     (owes[0] || owes[WRITER])
#define HOLDERS     (record.lone != NONE || record.count > 0)
#define NO_RECORD   (!HOLDERS && record.lost == 0)
#define SEATED(c)   (record.lone == VALUE(c) || record.count > 0 && c != WRITER && crowd.seat[c % READERS] > 0)
#define ADMITS(c)   (!foreign && (!HOLDERS || c != WRITER && record.lone != VALUE(WRITER) && !unrecorded))
#define LATEST_SEAT MAX(crowd.seat[0], crowd.seat[1])
#define SEES(what)  (UNSEEN != what && UNSEEN != one_beat)

inline set_record(to, from) {
	to.lone = from.lone; to.until = from.until; to.count = from.count;
	to.seal = from.seal; to.last = from.last; to.lost = from.lost
}

inline set_crowd(to, from) { to.seat[0] = from.seat[0]; to.seat[1] = from.seat[1]; to.seal = from.seal }

inline empty_crowd() { crowd.seat[0] = 0; crowd.seat[1] = 0; crowd.seal = 0 }

inline clear() { record.lone = NONE; record.until = 0; record.count = 0; record.last = 0; missing = false; moved = true }

inline remove(who) {
	unrecorded = false; moved = true;
	if
	:: record.lone != NONE -> clear()
	:: else ->
		crowd.seat[who] = 0; record.count--;
		if
		:: record.count == 0 -> clear()
		:: else
		fi
	fi
}

inline abandon() {
	record.last = (missing || FAULT == by_record_alone -> record.last : MAX(record.last, life));
	record.lost = (FAULT == no_loss -> 0 : OVER + record.last);
	progress = (GOAL == after_torn && deadline[WRITER] == 0 || GOAL == kept_torn && owes[0] -> 1 : progress);
	empty_crowd(); clear()
}

/* Removes the seats whose time is over. */
inline purge() {
	if
	:: record.lone != NONE && missing && (record.until == 0 || record.last == 0) -> clear()
	:: record.count > 0 ->
		for (i : 0 .. READERS - 1) {
			if
			:: record.count > 0 && crowd.seat[i] > 0 && (crowd.seat[i] == OVER || missing && record.last == 0) -> remove(i)
			:: else
			fi
		}
		if
		:: record.count > 0 && LATEST_SEAT == 0 -> abandon()
		:: else
		fi
	:: else
	fi;
	is_lost = missing
}

/* Opens the name: `settle` in names.lua. */
inline open() {
	had_holders = HOLDERS; had_crowd = record.count > 0;
	theirs = (record.lone != NONE -> key == record.lone : key == MARKER);
	missing = had_holders && !theirs;
	if
	:: had_crowd && record.seal != crowd.seal && FAULT != no_seal -> abandon()
	:: else -> purge()
	fi;
	foreign = key != NONE && key != MARKER && !(had_holders && theirs);
	if
	:: foreign && !HOLDERS -> record.lone = key; record.until = life; foreign = false; unrecorded = true
	:: key == MARKER && !had_crowd && !HOLDERS && record.lost == 0 && FAULT != no_marker -> is_lost = true; unrecorded = true
	:: else
	fi;
	record.lost = (record.lost == OVER -> 0 : record.lost);
	is_lost = is_lost || record.lost > 0
}

inline extend(who) {
	if
	:: !HOLDERS || record.lone == VALUE(who) -> record.lone = VALUE(who); record.until = TTL
	:: else ->
		if
		:: record.lone != NONE ->
			empty_crowd();
			crowd.seat[record.lone - 1] = OVER + MAX(record.until, (record.until == 0 -> life : 0));
			record.lone = NONE; record.until = 0; record.count = 2
		:: else -> record.count = record.count + (crowd.seat[who] == 0)
		fi;
		crowd.seat[who] = OVER + TTL
	fi;
	record.last = TTL; moved = true; missing = false; unrecorded = false
}

/* A new seal is the least number that no copy has. */
inline seal_anew() {
	crowd.seal = (crowd.seal == record.seal -> 0 : crowd.seal);
	record.seal = 0;
	if
	:: record.count > 0 ->
		record.seal = 1;
		do
		:: FAULT != same_seal && (record.seal == copy.seal || record.seal == old_crowd.seal) -> record.seal++
		:: else -> break
		od;
		crowd.seal = record.seal
	:: else
	fi
}

inline save() {
	if
	:: moved -> seal_anew()
	:: else
	fi;
	if
	:: unrecorded -> record.lone = NONE; record.until = 0
	:: !unrecorded && moved && !foreign && !missing ->
		if
		:: record.lone != NONE -> key = record.lone; life = record.until
		:: record.count > 0 -> key = MARKER; life = (LATEST_SEAT > OVER -> LATEST_SEAT - OVER : 1)
		:: !HOLDERS && !(record.lost > 0 && key == MARKER) -> key = NONE; life = 0
		:: else
		fi
	:: else
	fi;
	record.last = (record.lost > OVER + record.last -> record.lost - OVER : record.last)
}

/* The client gets a yes. Reader 1's deadline is left out. */
inline confirm(starts) {
	deadline[c] = (c != 1 && (starts || deadline[c] > 0) -> TTL : 0);
	owes[c] = false;
	printf("  yes, and its deadline is %d\n", deadline[c])
}

inline acquire() {
	open();
	if
	:: is_lost && (foreign || record.lost > 0 && FAULT != own_key || record.lone != VALUE(c)) || !SEATED(c) && !ADMITS(c)
	:: else -> extend(c); confirm(true)
	fi;
	save()
}

/* A client may take the node as guarded for longer than it is. */
inline renew(spreads, guarded) {
	if
	:: key == VALUE(c) && (record.lone == key && record.lost == 0 || FAULT == key_renews && !NO_RECORD) -> /* fast_renew.lua */
		life = TTL; record.lone = key; record.until = TTL; record.last = TTL; record.count = 0; record.seal = 0; record.lost = 0;
		confirm(!guarded)
	:: else ->
		open();
		may_create = spreads || guarded;
		if
		:: SEATED(c) && !foreign && (may_create || !missing) ||
		   !SEATED(c) && may_create && !missing && !(is_lost && c == WRITER) && ADMITS(c) ->
			n = guarded || is_lost && (record.lost > 0 || unrecorded);
			progress = (GOAL == kept_torn && progress == 1 && !guarded && deadline[c] == 1 && c == 0 -> 2 : progress);
			extend(c); confirm(!n)
		:: else
		fi;
		save()
	fi
}

inline release() {
	if
	:: key == VALUE(c) && (NO_RECORD || record.lone == key && record.lost == 0 || FAULT == key_releases) -> /* fast_release.lua */
		key = NONE; life = 0; clear(); record.seal = 0; record.lost = 0
	:: else ->
		open();
		if
		:: SEATED(c) -> remove(c)
		:: else
		fi;
		save()
	fi
}

inline start_guard(seen) {
	owes[0] = owes[0] || seen && deadline[0] > 0;
	owes[WRITER] = owes[WRITER] || seen && deadline[WRITER] > 0
}

inline age(r, s) {
	COUNT_DOWN(r.until); COUNT_DOWN(r.last);
	r.lost = r.lost - (r.lost > OVER);
	s.seat[0] = s.seat[0] - (s.seat[0] > OVER);
	s.seat[1] = s.seat[1] - (s.seat[1] > OVER)
}

inline finish() {
#ifndef COPIED
	if /* No script reads these seats, so they need not be told apart. */
	:: (record.count == 0 || record.seal != crowd.seal) && FAULT != no_seal ->
		empty_crowd(); record.seal = (record.count > 0 -> RECORDS_SEAL : 0)
	:: else
	fi;
#endif
	owes[0] = owes[0] && deadline[0] > 0;
	owes[WRITER] = owes[WRITER] && deadline[WRITER] > 0;
	progress = (GOAL == after_crowd && record.count == 2 -> 1 : (GOAL == kept_torn && deadline[0] == 0 -> 0 : progress));
	reached = (GOAL == kept_torn -> progress == 2 : progress == 1 && deadline[WRITER] > 0);
	JUDGE(deadline[0] > 0, deadline[WRITER] > 0);
	missing = false; foreign = false; unrecorded = false; is_lost = false; moved = false;
	theirs = false; had_holders = false; had_crowd = false; may_create = false; i = 0; n = 0
}

#define CUT_OFF (UNSEEN == the_record && damaged)
#define REACHES (!CUT_OFF || c == WRITER || LIMIT == old_record)

active [3] proctype client() {
	byte c = _pid;
	do
	:: d_step { REACHES && !GUARDED -> printf("client %d acquires\n", c); acquire(); finish() }
	:: d_step { REACHES && !GUARDED -> printf("client %d confirms\n", c); renew(false, false); finish() }
	:: d_step { REACHES && !GUARDED -> printf("client %d spreads\n", c); renew(true, false); finish() }
	:: d_step { REACHES -> printf("client %d writes back\n", c); renew(false, true); finish() }
	:: d_step { deadline[c] > 0 -> printf("client %d gives up its deadline\n", c); deadline[c] = 0; finish() }

	/* A seat that is not written back may also have to give way to one that is: stale.lua. */
	:: d_step { REACHES && (deadline[c] == 0 || owes[c]) -> printf("client %d's seat is released\n", c); release(); finish() }
	od
}

inline any_seats() {
	select (n : 0 .. OVER + TTL); crowd.seat[0] = n;
	select (n : 0 .. OVER + TTL); crowd.seat[1] = n
}

/* The record's last stamp covers its seats and its loss. */
inline any_dates() {
	select (n : 0 .. OVER + TTL); record.lost = n;
	i = MAX(record.until + OVER, MAX(record.lost, (record.seal == OWN_SEAL -> LATEST_SEAT : 0))) - OVER;
	select (n : i .. TTL); record.last = (NO_RECORD -> 0 : n);
	printf("  lone %d for %d, count %d, last %d, lost %d\n", record.lone, record.until, record.count, record.last, record.lost)
}

active proctype world() {
	do
#ifdef COPIED
	:: d_step {
			!damaged && (UNSEEN != the_record || record.lone != VALUE(WRITER)) -> printf("the tool makes its copy\n");
			set_record(copy, record); set_crowd(old_crowd, crowd); finish()
		}
	:: d_step {
			!CUT_OFF -> printf("the record comes back\n");
			set_record(record, copy); damaged = true; start_guard(SEES(the_record)); finish()
		}
	:: d_step {
			UNSEEN != the_record -> printf("the crowd comes back\n");
			set_crowd(crowd, old_crowd); damaged = true; start_guard(SEES(the_crowd)); finish()
		}
	:: d_step {
			LIMIT == whole_copy && copy.count == 0 -> printf("all three keys come back\n");
			set_record(record, copy); set_crowd(crowd, old_crowd);
			life = copy.until; key = (life > 0 -> copy.lone : NONE); damaged = true; finish()
		}
#else
	:: atomic {
			GOAL != after_crowd;
			if
			:: printf("the lock key vanishes\n"); key = NONE; life = 0
			:: select (n : VALUE(0) .. MARKER); key = n; select (n : 1 .. TTL); life = n;
				printf("the lock key comes back as %d, for %d ticks\n", key, life);
				start_guard(SEES(lock_key))
			:: any_seats(); crowd.seal = CROWDS_SEAL;
				printf("the crowd comes back with the seats %d and %d\n", crowd.seat[0], crowd.seat[1]);
				start_guard(SEES(the_crowd))
			:: printf("the record comes back\n");
				clear(); record.seal = 0;
				if
				:: skip
				:: select (n : VALUE(0) .. VALUE(WRITER)); record.lone = n; select (n : 0 .. TTL); record.until = n
				:: select (n : 1 .. READERS); record.count = n; record.seal = RECORDS_SEAL
				:: any_seats(); record.count = (crowd.seat[0] > 0) + (crowd.seat[1] > 0);
					printf("  with the crowd of the same moment, and the seats %d and %d\n", crowd.seat[0], crowd.seat[1]);
					record.seal = (record.count > 0 -> OWN_SEAL : 0); crowd.seal = record.seal
				fi;
				any_dates(); start_guard(true)
			fi;
			d_step { finish() }
		}
#endif

	:: d_step {
			!NO_RECORD && record.last == 0 -> printf("the sweep deletes the record\n");
			crowd.seat[0] = (record.count > 0 -> 0 : crowd.seat[0]);
			crowd.seat[1] = (record.count > 0 -> 0 : crowd.seat[1]);
			crowd.seal = (record.count > 0 -> 0 : crowd.seal);
			clear(); record.seal = 0; record.lost = 0; finish()
		}

	:: d_step {
			printf("tick\n");
			COUNT_DOWN(life);
			key = (life == 0 -> NONE : key);
			age(record, crowd); age(copy, old_crowd);
			COUNT_DOWN(deadline[0]); COUNT_DOWN(deadline[WRITER]);
			finish()
		}
	od
}
