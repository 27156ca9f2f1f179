/*
 * The roll call, which ends a guard early. README.md has the rules, and says why
 * each step here stands for many real ones. The client does not use them yet.
 *
 * One address goes through several lives, with a loss of data between them. An
 * old life stays writable. Client 0 always has the latest deadline that the rules
 * allow. No life may be open unless it knows of that deadline.
 */

#include "common.pml"

#ifndef FLEET
#define FLEET 2 /* Clients at one time. A new one can take the place of one that nobody names. */
#endif
#ifndef LOSSES
#define LOSSES 2
#endif
#ifndef GUARD
#define GUARD 2
#endif
#ifndef INTERVAL
#define INTERVAL 1
#endif
#ifndef PAUSE
#define PAUSE 1
#endif
#ifndef DRIFT
#define DRIFT 0 /* Ticks that the servers' clocks may gain on the clients' in a run. */
#endif
#ifndef NAMELESS
#define NAMELESS false /* Any answer may come without the names, as in a large fleet. */
#endif
#ifndef LEAVES
#define LEAVES true /* Clients leave the roll, and new ones take their places. */
#endif
#ifndef EXPIRY
#define EXPIRY true /* Entries run out. */
#endif

/* Faults. */
#define no_pause         1  /* A guard ends as soon as the reports are complete. */
#define closed_no_pause  2  /* It does so if a client has closed an old life, and brings its last roll. */
#define long_newcomer    3  /* A client that is not remembered takes long deadlines. */
#define anybody_confirms 4  /* A client that is not remembered makes others remembered. */
#define by_name          5  /* A copy from before a client left and joined again makes it remembered. */
#define nameless_confirm 6  /* A client confirms a version whose names it does not keep. */
#define early_oldest     7  /* After an early end, the oldest is remembered if nobody else is. */
#define all_carried      8  /* Everybody who reports is remembered. */
#define stale_standing   9  /* A standing never runs out. */
#define stale_copy       10 /* A guard ends though no copy is fresh. */
#define drop_stale       11 /* A client leaves a stale copy out of its report. */
#define first_copy       12 /* The first copy that is reported decides. */
#define one_order        13 /* Versions of different lives are compared. */
#define guarded_copy     14 /* A guarded life gives out copies. */
#define short_entry      15 /* An entry lasts only GUARD. */
#define overdue_answer   16 /* An overdue client takes a copy. */
#define goes_back        17 /* A client uses a life that it has left, or a late answer from it. */
#define early_report     18 /* A client reports with a deadline that it has not written back. */
#define leave_with_lease 19 /* A client leaves the roll while a minimum hold or a detached lease counts on it. */
#define leave_everywhere 20 /* It also leaves the rolls of earlier lives. */
#define leave_and_return 21 /* It leaves the roll, and later reports under the same id. */
#define old_reports      22 /* Reports to an earlier life count: they come late, or from a snapshot. */
#define old_roll         23 /* The remembered clients of a snapshot stay remembered. */
#define tight_pause      24 /* The pause has no margin for drift. */
#define tight_entry      25 /* An entry has none. */

/* Goals. In each, the last life opens before its guard has run its full length. */
#define all_back    1 /* Every client has reported, and client 0 has kept a long deadline throughout. */
#define every_time  2 /* The same, and every earlier guard has also ended early. */
#define after_leave 3 /* A client that a reported copy names has left, and is not awaited. */
#define one_keeper  4 /* As all_back, and client 0 has no names. */

#define LIVES   (LOSSES + 1)
#define HORIZON (GUARD + INTERVAL)

/* Clients shorten their times to allow for drift. Here the servers' times are longer instead. */
#define FULL_GUARD (HORIZON + DRIFT)
#define FULL_PAUSE (PAUSE + (FAULT == tight_pause -> 0 : DRIFT))
#define ENTRY      ((FAULT == short_entry -> GUARD : HORIZON) + (FAULT == tight_entry -> 0 : DRIFT))

/* Sets of clients are bit masks. */
#define BIT(c)      (1 << (c))
#define HAS(set, c) ((set) >> (c) & 1)
#define EVERYBODY   (BIT(FLEET) - 1)

typedef Life {
	bool open;
	byte guard, pause; /* What is left of them, by the server's clock. The guard runs on after an early end. */
	byte horizon;      /* That of the last dial that reached this life, by the clients' clocks. */
	byte roll, remembered, reported;
	bool has_fresh;    /* A reported copy was fresh. */
	byte entry[FLEET]; /* At zero it may be dropped, at any time. */
	byte older[FLEET]; /* Who joined before. Those who join during the guard all count as the oldest. */
	byte seen[FLEET]   /* Whom the client's confirmation covers. */
}

typedef Copy {
	byte names, from, version
}

/* Each client's copy, and then the newest that life l was told of each earlier life. */
#define COPIES        (FLEET + LIVES * LOSSES / 2)
#define TOLD(l, from) (FLEET + (l) * ((l) - 1) / 2 + (from))

Life life[LIVES];
Copy copy[COPIES];
byte newest;
byte uses[FLEET];     /* The client has left all earlier lives. */
byte fresh[FLEET];    /* How long its copy stays fresh, */
byte standing[FLEET]; /* and how long it may report that it is remembered. */
byte gone;            /* Who has left for good. */
byte deadline, keys;  /* Client 0's, and the life that has its keys. */
byte gained;          /* By the servers' clocks. */

byte closer;              /* For closed_no_pause. */
bool spoilt;              /* For goals. */
byte named;               /* For after_leave: who is in any reported copy. */
bool unknown_deadline;
byte i, j, set, top;      /* Scratch: zero between steps. */
int versions;

#define HERE      life[l]
#define LAST(l)   (l == LOSSES) /* Its roll would matter only after one more loss, so it keeps none. */
#define TIMELY(l) (life[l].horizon > GUARD) /* A client on it need not be overdue. */
#define IN_USE(l) (life[l].horizon > (FAULT == overdue_answer -> 0 : GUARD))
#define MAY_USE   (IN_USE(l) && !HAS(gone, c) && (uses[c] <= l || FAULT == goes_back))
#define CARRIES   (standing[c] > 0 || FAULT == all_carried)

inline erase(k) {
	copy[k].names = 0; copy[k].from = 0; copy[k].version = 0
}

inline forget_reports(m) {
	life[m].reported = 0; life[m].has_fresh = false; life[m].pause = 0;
	for (j : 0 .. m - 1) {
		erase(TOLD(m, j))
	}
}

inline join() {
	if
	:: !HAS(HERE.roll, c) && !LAST(l) ->
		HERE.older[c] = (HERE.open -> HERE.roll : 0);
		HERE.roll = HERE.roll | BIT(c);
		for (j : 0 .. FLEET - 1) {
			if
			:: FAULT == by_name && HAS(HERE.roll, j) && copy[j].from == l -> HERE.seen[j] = HERE.seen[j] | copy[j].names & BIT(c)
			:: else
			fi
		}
	:: else
	fi
}

inline drop(m) {
	life[m].roll = life[m].roll & ~BIT(c); life[m].remembered = life[m].remembered & ~BIT(c);
	life[m].entry[c] = 0; life[m].older[c] = 0; life[m].seen[c] = 0;
	for (j : 0 .. FLEET - 1) {
		life[m].older[j] = life[m].older[j] & ~BIT(c); life[m].seen[j] = life[m].seen[j] & ~BIT(c)
	}
}

/* Confirmations may come late or never, but at once is the worst. */
inline remember() {
	do
	:: set = HERE.remembered;
		for (j : 0 .. FLEET - 1) {
			if
			:: HAS(HERE.roll, j) && HERE.older[j] == 0 && (HERE.guard == 0 || FAULT == early_oldest && HERE.open && HERE.remembered == 0) ->
				HERE.remembered = HERE.remembered | BIT(j)
			:: else
			fi;
			HERE.remembered = HERE.remembered | (HAS(HERE.remembered, j) || FAULT == anybody_confirms -> HERE.seen[j] : 0)
		}
		if
		:: set == HERE.remembered -> break
		:: else
		fi
	od;
	for (j : 0 .. FLEET - 1) {
		HERE.seen[j] = HERE.seen[j] & ~HERE.remembered;
		HERE.older[j] = (HAS(HERE.remembered, j) -> 0 : HERE.older[j])
	}
	j = 0 /* A d_step cannot end in a loop. */
}

/* Only the order of versions matters, and two in a row with the same names are alike. */
inline take_copy() {
	erase(c);
	top = 0; set = 0;
	for (j : 0 .. COPIES - 1) {
		if
		:: copy[j].from == l && copy[j].version > top -> top = copy[j].version; set = copy[j].names
		:: else
		fi
	}
	copy[c].names = HERE.roll; copy[c].from = l; copy[c].version = top + (set != HERE.roll);
	fresh[c] = MIN(GUARD - late, HERE.horizon);
	HERE.seen[c] = HERE.roll;
	closer = closer & ~BIT(c)
}

inline report() {
	HERE.reported = HERE.reported | BIT(c);
	HERE.remembered = HERE.remembered | (CARRIES && !LAST(l) -> BIT(c) : 0);
	if
	:: copy[c].names != 0 && copy[c].from < l && (fresh[c] > 0 || FAULT != drop_stale) ->
		HERE.has_fresh = HERE.has_fresh || fresh[c] > 0 || FAULT == stale_copy;
		HERE.pause = (HAS(closer, c) && fresh[c] > 0 -> 0 : HERE.pause);
		named = (GOAL == after_leave -> named | copy[c].names : 0);
		j = TOLD(l, (FAULT == one_order -> 0 : copy[c].from));
		if
		:: copy[j].names == 0 || copy[j].version < copy[c].version && FAULT != first_copy ->
			copy[j].names = copy[c].names; copy[j].from = copy[c].from; copy[j].version = copy[c].version
		:: else
		fi
	:: else
	fi
}

/* Client 0 writes its keys back. Then it gets at once all that later acquires and renewals could give it. */
inline lock() {
	if
	:: c == 0 && TIMELY(l) ->
		keys = (FAULT == early_report && deadline > 0 -> keys : l);
		top = HERE.horizon;
		if
		:: HAS(HERE.remembered, 0) || FAULT == long_newcomer
		:: else -> REDUCE(top, (HORIZON - PAUSE))
		fi;
		deadline = MAX(deadline, top)
	:: else
	fi
}

inline check_in() {
	uses[c] = l;
	join();
	HERE.entry[c] = (LAST(l) || !EXPIRY -> 0 : ENTRY)
}

inline forget_client() {
	erase(c); fresh[c] = 0; standing[c] = 0; uses[c] = 0; closer = closer & ~BIT(c)
}

#define ONES(bits) ((bits & 1) + (bits >> 1 & 1) + (bits >> 2 & 1) + (bits >> 3 & 1) + (bits >> 4 & 1) + (bits >> 5 & 1) + (bits >> 6 & 1))

/* Judges the state, and merges states that have the same future. */
inline settle() {
	d_step {
		keys = (deadline > 0 -> keys : 0);
		for (i : keys + 1 .. newest) {
			unknown_deadline = unknown_deadline || deadline > 0 && life[i].open
		}
		assert(!unknown_deadline);
		assert(!reached);
		spoilt = GOAL && GOAL != after_leave && (spoilt || newest > 0 && deadline == 0);

		top = 0;
		do
		:: !IN_USE(top) -> top++
		:: else -> break
		od;
		for (i : 0 .. FLEET - 1) {
			uses[i] = MAX(uses[i], top)
		}
		versions = 0;
		for (i : 0 .. COPIES - 1) {
			versions = versions | (copy[i].names != 0 -> BIT(copy[i].from * 8 + copy[i].version - 1) : 0)
		}
		for (i : 0 .. COPIES - 1) {
			if
			:: copy[i].version > 1 -> set = (versions >> copy[i].from * 8) & (BIT(copy[i].version) - 1); copy[i].version = ONES(set)
			:: else
			fi
		}
		i = 0; j = 0; set = 0; top = 0; versions = 0
	}
}

#define AWAITED(l, from) (from < l -> copy[TOLD(l, from)].names : 0)
#define COMPLETE         (HERE.has_fresh && ((AWAITED(l, 0) | AWAITED(l, 1) | AWAITED(l, 2)) & ~HERE.reported) == 0)

active [LIVES * FLEET] proctype link() provided (life[newest].horizon > 0) {
	byte l = _pid / FLEET, c = _pid % FLEET;
	bit late; /* The request took a tick. That only shortens the client's times, so just one fault needs it. */
	do
	:: atomic {
		if
		:: MAY_USE && TIMELY(l) && !HERE.open ->
			d_step {
				printf("client %d reports to life %d: names %d of life %d, fresh %d, standing %d\n",
					c, l, copy[c].names, copy[c].from, fresh[c], standing[c]);
				check_in(); report(); lock()
			}

		:: MAY_USE && TIMELY(l) && !HERE.open && c == 0 ->
			d_step { printf("client 0 writes back to life %d, and its report is lost\n", l); check_in(); lock() }

		:: MAY_USE && !LAST(l) && (HERE.open || FAULT == guarded_copy && HAS(HERE.reported, c)) ->
			if
			:: true
			:: FAULT == drop_stale -> late = 1
			fi;
			d_step {
				check_in(); take_copy(); remember(); lock();
				standing[c] = (HAS(HERE.remembered, c) -> fresh[c] : 0);
				printf("client %d copies roll %d of life %d; remembered %d\n", c, HERE.roll, l, HERE.remembered);
				late = 0
			}

		:: NAMELESS && MAY_USE && !LAST(l) && HERE.open ->
			d_step {
				check_in();
				HERE.seen[c] = (FAULT == nameless_confirm -> HERE.roll : HERE.seen[c]);
				remember(); lock();
				standing[c] = (HAS(HERE.remembered, c) -> GUARD : 0);
				printf("client %d checks in at life %d, and gets no names; remembered %d\n", c, l, HERE.remembered)
			}

		:: IN_USE(l) && !LAST(l) && !HAS(HERE.roll, c) ->
			d_step { printf("a check-in of client %d runs in life %d, late or with its answer lost\n", c, l); join(); remember() }

		:: EXPIRY && HAS(HERE.roll, c) && HERE.entry[c] == 0 ->
			d_step { printf("life %d drops the entry of client %d\n", l, c); drop(l); remember() }

		:: LEAVES && MAY_USE && (!LAST(l) || FAULT == leave_everywhere) ->
			d_step {
				printf("client %d leaves life %d\n", c, l);
				deadline = (c == 0 && FAULT != leave_with_lease -> 0 : deadline);
				for (i : (FAULT == leave_everywhere -> 0 : l) .. l) {
					drop(i)
				}
				remember();
				if
				:: FAULT == leave_and_return
				:: else -> gone = gone | BIT(c); forget_client()
				fi
			}

		:: FAULT == closed_no_pause && MAY_USE && HERE.open && l < newest ->
			d_step {
				printf("client %d closes life %d, and copies its last roll\n", c, l);
				check_in(); take_copy(); closer = closer | BIT(c); HERE.horizon = 0
			}

		:: c == 0 && TIMELY(l) && !HERE.open && COMPLETE && (HERE.pause == 0 || FAULT == no_pause) ->
			d_step {
				printf("the guard of life %d ends early\n", l);
				if
				:: GOAL == after_leave -> reached = LAST(l) && (named & gone & ~HERE.reported) != 0
				:: else ->
					reached = GOAL && LAST(l) && !spoilt && deadline > PAUSE && HERE.reported == EVERYBODY &&
						(GOAL != one_keeper || copy[0].names == 0)
				fi;
				HERE.open = true; forget_reports(l); remember()
			}

		/* A kill or a freeze needs no step: the client just does nothing. */
		:: LEAVES && l == 0 && (c != 0 || deadline == 0) ->
			d_step {
				set = 0;
				for (i : 0 .. COPIES - 1) {
					set = set | (i == c -> 0 : copy[i].names)
				}
				for (i : 0 .. LOSSES) {
					set = set | life[i].roll | life[i].reported
				}
				if
				:: !HAS(set, c) -> printf("a new client takes the place of client %d\n", c); forget_client(); gone = gone & ~BIT(c)
				:: else
				fi
			}
		fi;
		settle()
	}
	od
}

inline tick_clients() {
	COUNT_DOWN(deadline);
	for (i : 0 .. FLEET - 1) {
		COUNT_DOWN(fresh[i]);
		REDUCE(standing[i], (FAULT != stale_standing))
	}
	for (i : 0 .. newest - 1) {
		COUNT_DOWN(life[i].horizon)
	}
}

inline tick_servers() {
	for (l : 0 .. newest) {
		COUNT_DOWN(HERE.pause);
		spoilt = spoilt || GOAL == every_time && HERE.guard == 1 && !HERE.open;
		COUNT_DOWN(HERE.guard);
		HERE.open = HERE.open || HERE.guard == 0;
		for (i : 0 .. FLEET - 1) {
			COUNT_DOWN(HERE.entry[i])
		}
		if
		:: IN_USE(l) -> remember()
		:: else ->
			HERE.open = false; HERE.guard = 0; HERE.horizon = 0; HERE.roll = 0; HERE.remembered = 0;
			for (i : 0 .. FLEET - 1) {
				HERE.entry[i] = 0; HERE.older[i] = 0; HERE.seen[i] = 0
			}
		fi;
		if
		:: HERE.open || !IN_USE(l) -> forget_reports(l)
		:: else
		fi
	}
	l = 0
}

#define BEFORE life[newest - 1]

active proctype world() {
	byte l;
	d_step { life[0].open = true; life[0].horizon = HORIZON }
	do
	:: atomic {
		if
		/* The guard starts at first contact. At once is the earliest, and so the worst. */
		:: newest < LOSSES ->
			d_step {
				spoilt = spoilt || GOAL == every_time && !life[newest].open;
				newest++;
				printf("the node loses its data: life %d begins\n", newest);
				life[newest].guard = FULL_GUARD; life[newest].pause = FULL_PAUSE; life[newest].horizon = HORIZON;
				life[newest].reported = (FAULT == old_reports -> BEFORE.reported : 0);
				life[newest].remembered = (FAULT == old_roll && !LAST(newest) -> BEFORE.remembered : 0)
			}
		:: d_step { printf("tick\n"); tick_clients(); tick_servers() }
		:: gained < DRIFT -> d_step { printf("the servers' clocks gain a tick\n"); gained++; tick_servers() }
		fi;
		settle()
	}
	od
}
