"""How an agent learns, from history and bar by bar. docs/learning.md gives the method and its reasons."""
