"""One job on several processes. The first leads: it alone reads, decides and writes. The others lend their devices."""
