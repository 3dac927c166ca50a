"""Training of the Encoder, Actor, Director and Critic."""
