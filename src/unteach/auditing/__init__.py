"""What the audits of all targets share: the verdict, the attack runner, and the records of evidence."""
