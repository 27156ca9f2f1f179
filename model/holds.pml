/*
 * Records and two clocks, on one node that loses keys, steps its clock,
 * restarts and is flushed. Two majorities share a node, so it is enough that two
 * clients never have a live deadline on the same one. A client's other nodes are
 * left out: it may act as a holder or as a bidder at any time.
 *
 * Every time is a count of ticks left. Requests are not stored: any that a
 * client could have sent may run at any later time, any number of times.
 */

#include "common.pml"

#define GUARD 2
#define TTL   3 /* The longest. Each request asks for any life up to this. */

/* Faults. */
#define no_record          1  /* A missing key is free. */
#define no_renewed_record  2  /* A renewal leaves the record alone. */
#define no_handed_record   3  /* A hand-off writes no record. */
#define hand_off_lost      4  /* A hand-off ignores the record. */
#define reclaim_lost       5  /* A reclaim ignores the record. */
#define any_release        6  /* A release deletes another owner's record. */
#define shorter_record     7  /* A request replaces its owner's date with an earlier one. */
#define plain_write_back   8  /* A guarded node answers a write-back plainly. */
#define one_clock          9  /* A record is over when the node's clock says so. */
#define releasers_clock    10 /* A hand-off is dated by the release, not by the waiter's acquire. */
#define one_clock_guard    11 /* A guard is over when the node's clock says so. */
#define guard_left_by_node 12 /* Vetting asks the client's clock only if the node's says "over". */
#define no_extension       13 /* A client's clock that says more than the record's length is ignored. */
#define short_extension    14 /* The record is then extended by less than its length. */

/* Limits. */
#define second_step   1 /* The clock steps again while a record is extended. */
#define fast_client   2 /* A client's clock is ahead of the writer's. */
#define step_at_start 3 /* The clock steps between a restart and the first vetting. */

/* Goals. */
#define first_use   1 /* A grant on a node to which nothing has happened. */
#define write_back  2 /* The owner of a lost key starts a deadline again. */
#define after_loss  3 /* A rival follows an owner that lost its key and never released. */
#define after_step  4 /* The same after a step that left the record to the client's clock. */
#define after_guard 5 /* A grant after a step that left the guard to the client's clock. */
#define after_slow  6 /* As after_loss, once a slow or late asker has made the node extend the record. */

#define FREE       0
#define ATTEMPT(c) (c + 1)
#define FINISHED   3 /* Any attempt that has ended. */

#define PLAIN   1
#define GUARDED 2 /* This answer only extends a live deadline. */

typedef Date {
	byte by_node;
	byte by_client
}

byte owner, life; /* The key. */
byte recorded;    /* The owner in the record. */
Date record, guard;
byte length;             /* The record's. */
bool extended;           /* Its date by the client's clock was dropped, and the node's starts again. */
bool restarted, flushed; /* No client has vetted the node since. */

bool vetted[CLIENTS];
byte wait[CLIENTS]; /* The guard, on the client's monotonic clock. */
byte deadline[CLIENTS];
byte answer[CLIENTS], worth[CLIENTS]; /* An answer on its way, and the validity that it has left. */

bool begun;                 /* For goals. */
byte i, asked, left, dated; /* Scratch: zero between steps. */

#define LIVE(date)        (date.by_node > 0)
#define CLIENT_SAYS(date) (LIMIT == fast_client && date.by_client > 0 -> date.by_client - 1 : date.by_client)
#define OPEN(who)         (owner == FREE || owner == who)
#define ALLOWS(who)       (recorded == FREE || recorded == who || owner == who || FAULT == no_record)

#define SET(date, node_ticks, client_ticks) date.by_node = node_ticks; date.by_client = client_ticks
#define DROP_RECORD                         recorded = FREE; SET(record, 0, 0); length = 0; extended = false

/*
 * Every batch does this first. It is also the sweep. While the asker's clock keeps
 * the record live, nothing is written. But a late request carries an old time, and
 * a clock may be slow, so the asker may think that more than the whole length is left.
 */
inline read_record() {
	if
	:: recorded != FREE && !LIVE(record) ->
		if
		:: FAULT == one_clock || CLIENT_SAYS(record) == 0 -> DROP_RECORD
		:: FAULT != one_clock && CLIENT_SAYS(record) > 0
		:: FAULT != one_clock && !extended && (!GOAL || GOAL == after_slow) ->
			printf("the asker's clock says more than the record's length\n");
			if
			:: FAULT == no_extension -> DROP_RECORD
			:: else -> SET(record, (FAULT == short_extension -> 1 : length), 0); extended = true
			fi
		fi
	:: else
	fi
}

/* Writes the key, and a record whose date by the client's clock is `dated`. */
inline write(who, with_record) {
	life = (owner == who -> MAX(life, asked) : asked);
	owner = who;
	if
	:: with_record && recorded == who && FAULT != shorter_record ->
		SET(record, MAX(record.by_node, MIN(asked, GUARD)), MAX(record.by_client, dated));
		length = MAX(length, MIN(asked, GUARD)); extended = extended && record.by_client < record.by_node
	:: with_record && (recorded != who || FAULT == shorter_record) ->
		recorded = who; SET(record, MIN(asked, GUARD), dated); length = MIN(asked, GUARD); extended = false
	:: else
	fi
}

/* Picks a request's life, and what is left of its validity when it runs. */
inline pick_request() {
	select (asked : 1 .. TTL);
	select (left : 0 .. GUARD);
	left = MIN(left, asked);
	dated = left
}

inline reply(sort) {
	if
	:: left > 0 && answer[c] == 0 -> answer[c] = sort; worth[c] = left
	:: left > 0 && (sort == PLAIN || deadline[c] > 0) -> deadline[c] = MAX(deadline[c], left)
	:: printf("the answer is lost\n")
	fi
}

inline settle() {
	d_step {
		if
		:: GOAL == first_use -> reached = deadline[0] > 0
		:: GOAL == write_back ->
			begun = recorded == ATTEMPT(0) && (begun || owner == FREE && deadline[0] == 0 && answer[0] == 0);
			reached = begun && deadline[0] > 0
		:: GOAL == after_loss || GOAL == after_step || GOAL == after_slow ->
			begun = begun || owner == FREE && deadline[0] > 0 && (GOAL == after_loss || (GOAL == after_step -> !LIVE(record) : extended));
			begun = begun && recorded != FINISHED;
			reached = begun && deadline[1] > 0
		:: GOAL == after_guard ->
			begun = begun || !LIVE(guard) && wait[0] > 0 && guard.by_client > 0 && deadline[0] + answer[0] == 0;
			begun = begun && !restarted && !flushed;
			reached = begun && deadline[0] > 0
		:: else
		fi;
		JUDGE(deadline[0] > 0, deadline[1] > 0);
		i = 0; asked = 0; left = 0; dated = 0
	}
}

active [CLIENTS] proctype client() {
	byte c = _pid;
	do
	:: atomic {
		if
		:: !vetted[c] ->
			printf("client %d vets the node\n", c);
			if
			:: restarted -> SET(guard, guard.by_node, guard.by_node) /* By the uptime. */
			:: flushed -> SET(guard, GUARD, GUARD)
			:: else
			fi;
			wait[c] = guard.by_node;
			if
			:: FAULT != one_clock_guard && (FAULT != guard_left_by_node || !LIVE(guard)) ->
				wait[c] = MAX(wait[c], CLIENT_SAYS(guard))
			:: else
			fi;
			restarted = false; flushed = false; vetted[c] = true

		:: vetted[c] && OPEN(ATTEMPT(c)) ->
			read_record();
			if
			:: ALLOWS(ATTEMPT(c)) || wait[c] > 0 && FAULT == reclaim_lost ->
				pick_request();
				printf("client %d writes its key for %d, worth %d; guard %d\n", c, asked, left, wait[c]);
				i = (wait[c] == 0 || FAULT == plain_write_back && owner == FREE && recorded == ATTEMPT(c) -> PLAIN : GUARDED);
				if
				:: FAULT == no_renewed_record && owner == ATTEMPT(c) -> write(ATTEMPT(c), false)
				:: else -> write(ATTEMPT(c), true)
				fi;
				reply(i)
			:: else -> printf("the record refuses client %d\n", c)
			fi

		:: vetted[c] && wait[c] == 0 && owner == FREE ->
			read_record();
			if
			:: recorded == FREE || FAULT == hand_off_lost ->
				pick_request();
				printf("a release hands the key to client %d for %d, worth %d\n", c, asked, left);
				dated = (FAULT == releasers_clock -> 0 : dated);
				write(ATTEMPT(c), FAULT != no_handed_record);
				reply(PLAIN)
			:: else
			fi

		:: answer[c] != 0 ->
			printf("client %d gets a late answer\n", c);
			deadline[c] = (answer[c] == PLAIN || deadline[c] > 0 -> MAX(deadline[c], worth[c]) : 0);
			answer[c] = 0; worth[c] = 0

		:: deadline[c] > 0 -> printf("client %d hears that its key is gone\n", c); deadline[c] = 0

		:: printf("client %d ends its attempt\n", c);
			owner = (owner == ATTEMPT(c) -> FINISHED : owner);
			recorded = (recorded == ATTEMPT(c) -> FINISHED : recorded);
			deadline[c] = 0; answer[c] = 0; worth[c] = 0
		fi;
		settle()
	}
	od
}

inline pass_on_node(ticks) {
	REDUCE(life, ticks);
	owner = (life == 0 -> FREE : owner);
	REDUCE(record.by_node, ticks);
	REDUCE(guard.by_node, ticks)
}

inline forget() {
	owner = FREE; life = 0; DROP_RECORD;
	vetted[0] = false; vetted[1] = false; wait[0] = 0; wait[1] = 0
}

#define MAY_FORGET (!GOAL || GOAL == after_guard)
#define STEPS      (MAY_FORGET || GOAL == after_step || GOAL == after_slow)
#define MAY_STEP   ((!(extended && LIVE(record)) || LIMIT == second_step) && (!restarted || LIMIT == step_at_start))

active proctype server() {
	do
	:: atomic {
		if
		:: owner != FREE -> printf("the key is deleted or evicted\n"); owner = FREE; life = 0

		:: printf("a finished attempt's release runs\n");
			if
			:: owner == FINISHED -> owner = FREE; life = 0
			:: else
			fi;
			if
			:: recorded == FINISHED || FAULT == any_release -> DROP_RECORD
			:: else
			fi

		:: owner == FREE && !restarted && !flushed ->
			read_record();
			if
			:: ALLOWS(FINISHED) -> printf("a finished attempt gets the key\n"); pick_request(); write(FINISHED, true)
			:: else
			fi

		:: STEPS && MAY_STEP -> printf("the node's clock steps forward\n"); pass_on_node(1)

		:: MAY_FORGET -> printf("the node is flushed\n"); forget(); SET(guard, 0, 0); flushed = true; restarted = false

		:: MAY_FORGET -> printf("the node restarts\n"); forget(); SET(guard, GUARD, 0); restarted = true; flushed = false;
			if
			:: true
			:: !GOAL ->
				select (i : 1 .. CLIENTS);
				printf("its snapshot has a key of client %d\n", i - 1);
				pick_request(); write(i, true)
			fi

		:: d_step {
				pass_on_node(1);
				COUNT_DOWN(record.by_client);
				COUNT_DOWN(guard.by_client);
				for (i : 0 .. CLIENTS - 1) {
					COUNT_DOWN(wait[i]);
					COUNT_DOWN(deadline[i]);
					COUNT_DOWN(worth[i]);
					answer[i] = (worth[i] == 0 -> 0 : answer[i])
				}
				printf("tick\n")
			}
		fi;
		settle()
	}
	od
}
