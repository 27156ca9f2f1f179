/*
 * One failover in a group, whose old master stays writable. One client goes on
 * using the old master, and the other seeks the new one. No key is replicated, so
 * they must never both have a live deadline. Two clients of one server are left to
 * holds.pml, and a client that changes servers to moves.pml.
 *
 * A survey asks three judges, which answer one by one. Under Sentinel they are the
 * same before and after. With -DCLUSTER they are the masters: judge 0 is the shard's
 * own, old or new, and names itself. The two majorities then need not share a
 * judge, and only the flag that the election needed keeps them apart.
 *
 * With -DFILE_LOST, Sentinel 0 may lose its file and call itself the whole group.
 *
 * With -DSERVERS, one Sentinel's word is enough for the old master if the servers
 * show that the replica was not promoted. The replica may be sent back to the old
 * master after it has granted leases, which raises that master's count of syncs.
 */

#include "common.pml"

#ifdef SERVERS
#define GUARD    1
#define INTERVAL 1
#else
#define GUARD    2
#define INTERVAL 2
#endif
#define HORIZON  (GUARD + INTERVAL)
#define JUDGES   3

/* Faults. */
#define one_judge     1 /* One judge's word is enough. */
#define ask_once      2 /* A client that has found its master does not ask the judges again. */
#define ignore_flag   3 /* A judge confirms a master that it has flagged as failed. */
#define from_verdict  4 /* The interval counts from the survey's end. */
#define from_election 5 /* The guard counts from the promotion, and not from the first vetting. */
#define short_guard   6 /* The new master waits only GUARD. */
#define shrinks       7 /* A client believes a Sentinel that says the group has shrunk. */
#define no_replica    8 /* A client does not ask the replica. */
#define no_count      9 /* It does not ask for the master's count. */
#define count_first   10 /* It may ask for the count before it asks the replica. */
#define any_note      11 /* It notes the count though no majority has confirmed the master. */

/* Limits. */
#define forgets  1 /* After the promotion, a judge goes back to the old master. */
#define takeover 2 /* A replica in a Cluster takes over though no majority has flagged its master. */
#define stranger 3 /* A client first meets its group through a Sentinel that has lost its file. */
#define no_trace 4 /* The replica comes back, and neither server shows it, as both have restarted. */

/* Goals. */
#define late_grant 1 /* A grant by the old master after the first vetting of the new one. */
#define split      2 /* A grant by the new master, while a judge still names the old one. */
#define by_servers 3 /* The old master is confirmed without a majority. */

/* Each is a master, the client that seeks it, and a judge's view. */
#define OLD     0
#define NEW     1
#define FLAGGED 2 /* The old master, flagged as failed. */

byte view[JUDGES];
bool promoted;
bool alone; /* Judge 0 knows no other judge. */
byte guard; /* The new master's. */

bool found[CLIENTS];   /* The client has connected to its master, and vetted it. */
byte horizon[CLIENTS]; /* No deadline is later. */
byte offered[CLIENTS]; /* The horizon that a survey in progress will give, */
byte votes[CLIENTS];   /* and a bit for each judge that has named the client's master. */
byte deadline[CLIENTS];
bool sent_back;        /* The replica follows the old master again. */
bool noted;            /* The count that client OLD read before a survey in which a majority agreed, */
bool before;           /* and before the survey in progress. */
bool follows, same;    /* What the replica and the old master have said in that survey. */
byte i;                /* Scratch: zero between steps. */

#define OVERDUE  (horizon[c] <= GUARD) /* Its last survey that succeeded began an interval ago or more. */
#define WHOLE    (alone && votes[c] == 1 && (FAULT == shrinks || !found[c])) /* It takes judge 0 for the whole group. */
#define MAJORITY ((votes[c] & (votes[c] - 1)) != 0 || FAULT == one_judge && votes[c] != 0 || WHOLE)
#define SAYS(j)  (view[j] == FLAGGED && FAULT == ignore_flag -> OLD : view[j])
#define COUNT    (sent_back && LIMIT != no_trace)
#define UNMOVED  (c == OLD && votes[c] != 0 && follows && same)
#ifdef CLUSTER
#define FIRST    1
#define NAMES(j) (j == 0 -> c == OLD || promoted : SAYS(j) == c)
#define AGREED   (MAJORITY && (votes[c] & 1))
#define ELECTED  (view[1] == FLAGGED && view[2] == FLAGGED || LIMIT == takeover)
#else
#define FIRST    0
#define NAMES(j) (SAYS(j) == c)
#define AGREED   MAJORITY
#define ELECTED  true /* SENTINEL FAILOVER asks nobody. */
#endif

inline settle() {
	d_step {
		reached = reached || GOAL == split && deadline[NEW] > 0 && view[2] != NEW;
		if
		:: offered[OLD] == 0 -> before = false; follows = false; same = false
		:: else
		fi;
		JUDGE(deadline[OLD] > 0, deadline[NEW] > 0);
		i = 0
	}
}

active [CLIENTS] proctype client() {
	byte c = _pid;
	do
	:: atomic {
		if
		:: offered[c] == 0 -> printf("client %d starts a survey\n", c); offered[c] = HORIZON; before = (c == OLD -> COUNT : before)

#ifdef SERVERS
		:: c == OLD && offered[c] > 0 && (!promoted || sent_back || FAULT == no_replica) ->
			printf("the replica says that it follows the old master\n"); follows = true

		:: c == OLD && offered[c] > 0 && (follows || FAULT == count_first) && (COUNT == noted || FAULT == no_count) ->
			printf("the old master's count is as noted\n"); same = true

		:: c == OLD && FAULT == any_note -> noted = COUNT
#endif

		:: offered[c] > 0 ->
			select (i : 0 .. JUDGES - 1);
			if
			:: NAMES(i) -> printf("judge %d names master %d\n", i, c); votes[c] = votes[c] | 1 << i
			:: else
			fi

		:: offered[c] > 0 && (AGREED || UNMOVED || FAULT == ask_once && found[c]) ->
			printf("client %d confirms its master\n", c);
			reached = GOAL == by_servers && !AGREED;
			noted = (c == OLD && AGREED -> before : noted);
			if
			:: c == NEW && !found[c] && FAULT != from_election -> guard = (FAULT == short_guard -> GUARD : HORIZON)
			:: else
			fi;
			found[c] = true;
			horizon[c] = (FAULT == from_verdict -> HORIZON : offered[c]);
			offered[c] = 0; votes[c] = 0

		/* An overdue client only extends a live deadline. */
		:: (!OVERDUE || deadline[c] > 0) && (c == OLD || guard == 0 && !sent_back) ->
			printf("client %d takes or renews the lock\n", c);
			reached = GOAL == late_grant && c == OLD && found[NEW] && deadline[c] == 0;
			deadline[c] = MIN(GUARD, horizon[c])
		fi;
		settle()
	}
	od
}

active proctype world() {
	do
	:: atomic {
		if
		:: !promoted && ELECTED ->
			printf("a replica is promoted\n");
			promoted = true;
			guard = (FAULT == from_election -> HORIZON : 0)

#ifdef SERVERS
		:: promoted && !sent_back -> printf("the replica is sent back\n"); sent_back = true
#endif

#ifdef FILE_LOST
		:: !alone && view[0] == OLD && (found[OLD] || LIMIT == stranger) -> printf("judge 0 loses its file\n"); alone = true
#endif

		:: select (i : FIRST .. JUDGES - 1);
			if
			:: view[i] != NEW && promoted && !(alone && i == 0) -> printf("judge %d learns of the new master\n", i); view[i] = NEW
#ifdef CLUSTER
			:: view[i] == OLD -> printf("judge %d flags the old master\n", i); view[i] = FLAGGED
#endif
			:: view[i] != OLD && (!promoted || LIMIT == forgets) -> printf("judge %d goes back to the old master\n", i); view[i] = OLD
			:: else
			fi

		:: d_step {
				COUNT_DOWN(guard);
				for (i : OLD .. NEW) {
					COUNT_DOWN(horizon[i]);
					COUNT_DOWN(deadline[i]);
					COUNT_DOWN(offered[i]);
					votes[i] = (offered[i] == 0 -> 0 : votes[i])
				}
				printf("tick\n")
			}
		fi;
		settle()
	}
	od
}
