"""What can be forgotten. Each kind of target is one package, which gives the pipeline a job."""
