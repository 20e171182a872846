"""One job on several processes. Rank 0, the leader, alone reads, decides and writes. The followers only compute."""
