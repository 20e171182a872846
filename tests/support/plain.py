"""Runs a saved model as a user would, with `transformers` alone."""


def plain_reply(tokenizer, model, messages, tools):
    rows = [{"role": message.role, "content": message.content} for message in messages]
    schemas = [tool.as_openai() for tool in tools]
    inputs = tokenizer.apply_chat_template(rows, tools=schemas, add_generation_prompt=True, return_tensors="pt")
    ids = model.generate(**inputs, max_new_tokens=256, do_sample=False)[0, inputs["input_ids"].shape[1] :]
    return tokenizer.decode(ids, skip_special_tokens=True).strip()
