"""Each suite is a module whose WORKLOADS lists builders of workloads."""
