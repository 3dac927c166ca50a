"""The LLM + SEAL agent: its indicators, prompts, language models, rewards and decision."""
