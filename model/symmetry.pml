/*
 * Nodes are interchangeable and so are clients, so renumbering them in a fixed
 * order after every step leaves about a twelfth of the states. A poor order can
 * only cost time. A goal names a client, so its search keeps the numbers; so
 * does -DUNFOLDED, for a trace that can be read.
 */

#if GOAL || defined(UNFOLDED)

#define fold_symmetry() skip

#else

#define SWAP(x, y) left = x; x = y; y = left

#define LINK_RANK(n, c) ((node[n].deadline[c] * 5 + node[n].message[c]) * 4 + node[n].worth[c])
#define NODE_RANK(n)    ((((node[n].owner * 4 + node[n].life) * 4 + node[n].guard) * 80 + LINK_RANK(n, 0)) * 80 + LINK_RANK(n, 1))
#define STAKE(n, c)     ((LINK_RANK(n, c) * 4 + (node[n].owner == ATTEMPT(c)) * node[n].life) * (node[n].guard + 7))
#define CLIENT_RANK(c)  (STAKE(0, c) + STAKE(1, c) + STAKE(2, c))

inline order_clients() {
	if
	:: CLIENT_RANK(0) < CLIENT_RANK(1) ->
		for (i : 0 .. NODES - 1) {
			if
			:: node[i].owner == ATTEMPT(0) -> node[i].owner = ATTEMPT(1)
			:: node[i].owner == ATTEMPT(1) -> node[i].owner = ATTEMPT(0)
			:: else
			fi;
			SWAP(node[i].deadline[0], node[i].deadline[1]);
			SWAP(node[i].message[0], node[i].message[1]);
			SWAP(node[i].worth[0], node[i].worth[1])
		}
		SWAP(holding[0], holding[1])
	:: else
	fi
}

inline order_nodes(a, b) {
	if
	:: NODE_RANK(a) > NODE_RANK(b) ->
		SWAP(node[a].owner, node[b].owner);
		SWAP(node[a].life, node[b].life);
		SWAP(node[a].guard, node[b].guard);
		for (j : 0 .. CLIENTS - 1) {
			SWAP(node[a].deadline[j], node[b].deadline[j]);
			SWAP(node[a].message[j], node[b].message[j]);
			SWAP(node[a].worth[j], node[b].worth[j])
		}
	:: else
	fi
}

inline fold_symmetry() {
	order_clients();
	order_nodes(0, 1);
	order_nodes(1, 2);
	order_nodes(0, 1)
}

#endif
