"""The worker, a service that applies queued changes and executes scheduled and requested runs."""
