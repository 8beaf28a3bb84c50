-- What is large, or changes apart from the row that held it, gets a row of its own.

-- An assistant message's parts. Its own body has an empty "content", unless it is from format 1.
CREATE TABLE parts (
    position INTEGER NOT NULL,
    number INTEGER NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (position, number)
) STRICT;

-- How the agent finds the place before a message again. This replaces the column messages.anchor.
CREATE TABLE checkpoints (
    position INTEGER PRIMARY KEY,
    body TEXT NOT NULL
) STRICT;
INSERT INTO checkpoints SELECT position, json_object('prompt', anchor) FROM messages WHERE anchor IS NOT NULL;

-- The state of the project's files before and after a run, by the prompt that started it.
CREATE TABLE snapshots (
    session TEXT NOT NULL,
    message TEXT NOT NULL,
    directory TEXT NOT NULL,
    before TEXT NOT NULL,
    after TEXT,
    PRIMARY KEY (session, message)
) STRICT;

CREATE TRIGGER message_deleted AFTER DELETE ON messages BEGIN
    DELETE FROM parts WHERE position = old.position;
    DELETE FROM checkpoints WHERE position = old.position;
    DELETE FROM snapshots WHERE session = old.session AND message = old.id;
END;

CREATE TABLE inbox (
    session TEXT NOT NULL,
    id TEXT NOT NULL,
    place INTEGER NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (session, id)
) STRICT;
INSERT OR IGNORE INTO inbox
SELECT session, item.value ->> 'id', item.key, json_object('message', json(item.value))
FROM (SELECT * FROM bulk WHERE json_valid(body)), json_each(body, '$[0]') AS item;

CREATE TABLE instructions (
    session TEXT NOT NULL,
    key TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (session, key)
) STRICT;
INSERT OR IGNORE INTO instructions
SELECT session, entry.key, entry.value
FROM (SELECT * FROM bulk WHERE json_valid(body)), json_each(body, '$[1]') AS entry;

DROP TABLE bulk;

CREATE TABLE session_metadata (
    session TEXT PRIMARY KEY,
    body TEXT NOT NULL
) STRICT;
INSERT INTO session_metadata SELECT id, body -> '$.info.metadata' FROM sessions
WHERE json_valid(body) AND json_type(body, '$.info.metadata') = 'object';

-- Every session of format 1 that has run belongs to an agent of pi's protocol. Its file becomes the resume token.
-- A relative path was never found, so its size was stored as 0, which would have the whole file shown again.
UPDATE sessions SET body = json_set(body,
    '$.agent', json_object('protocol', 'pi', 'program', ''),
    '$.resume', json_object(
        'file', body ->> 'agentFile',
        'written', json(iif(EXISTS (SELECT 1 FROM messages WHERE session = sessions.id AND kind = 'assistant'), 'true', 'false')),
        'readBytes', iif(body ->> 'agentFile' LIKE '/%', body ->> 'fileBytes', NULL)))
WHERE json_valid(body) AND body ->> 'agentFile' IS NOT NULL;
UPDATE sessions SET body = json_set(body, '$.task.ended', json('true'))
WHERE json_valid(body) AND body -> 'task' IS NOT NULL AND body ->> '$.info.outcome' IS NOT NULL;
UPDATE sessions SET body = json_remove(body, '$.info.metadata', '$.agentFile', '$.fileBytes') WHERE json_valid(body);

-- The agent's own id for the session, which stays the same when its file moves. pi ends the file's name with it.
ALTER TABLE agent_files ADD COLUMN agent_id TEXT;
UPDATE agent_files SET agent_id = replace(replace(path, rtrim(path, replace(path, '_', '')), ''), '.jsonl', '');
CREATE INDEX agent_files_by_id ON agent_files (agent_id);
