"""Taking an encoder elsewhere: to an inference engine, or to the Hugging Face Hub."""
