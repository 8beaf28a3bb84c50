-- Work names its origin, which holds what only a command of ours has. Its kind moves into its details.
-- json_patch leaves out each key whose value is null.
UPDATE work SET body = json_patch(body, json_object(
    'origin', CASE
        WHEN body ->> 'kind' = 'reported' THEN json_object('type', 'reported')
        WHEN body ->> 'keeper' IS NOT NULL THEN json_object(
            'type', 'command',
            'keeper', body -> 'keeper',
            'options', json_object(
                'name', body -> '$.details.name',
                'tty', body -> '$.details.tty',
                'keep', body -> '$.details.keep',
                'restartable', body -> '$.details.restartable',
                'graceMillis', body -> '$.details.graceMillis'))
        WHEN body ->> 'mirrored' THEN json_object('type', 'upstream')
        ELSE json_object('type', 'agent', 'identity', body -> 'identity')
    END,
    'details', json_object(
        'kind', body -> 'kind', 'matchedTo', body -> 'matchedTo',
        'name', NULL, 'tty', NULL, 'keep', NULL, 'restartable', NULL, 'graceMillis', NULL),
    'kind', NULL, 'keeper', NULL, 'identity', NULL, 'mirrored', NULL, 'matchedTo', NULL))
WHERE json_valid(body);

DELETE FROM cache WHERE key = 'project ids updated';
